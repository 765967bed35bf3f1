"""Checks that the stored jobs are valid, and that the executors, jobs and alert channels that they name exist."""

from collections import defaultdict
from collections.abc import Iterator

from django.db.models import Q, QuerySet

from steadybeat.alerts import teams
from steadybeat.cli.checks import Finding
from steadybeat.cli.paging import in_pages
from steadybeat.cli.terminal import counted
from steadybeat.executors.jobs.problems import some_names
from steadybeat.executors.jobs.steps import label_of
from steadybeat.executors.registry import CELERY_PREFIX, EXTERNAL, WORKFLOW, registry
from steadybeat.executors.scheduler.service import schedulers
from steadybeat.executors.secrets import refers_to_secret
from steadybeat.executors.text import suggestion
from steadybeat.ledger import nodes, queries
from steadybeat.ledger.db import database
from steadybeat.ledger.jobs.channel_names import KnownChannels
from steadybeat.ledger.jobs.references import KnownJobs
from steadybeat.ledger.models import EVERYTHING, Job, NodeKind, PingKey
from steadybeat.tasks.manage import command_line
from steadybeat.tasks.manage.executor import Manage


def definitions() -> Iterator[Finding]:
    current = queries.jobs(EVERYTHING, state="current")
    errors = [
        f'job "{job.name}" is set aside: {job.problem}'
        for job in in_pages(current.exclude(problem="").only("name", "problem"), "name")
    ]
    # A worker may have been started with modules that this process was not given.
    workers = nodes.live(NodeKind.WORKER, database.now()).values_list("executors", flat=True)
    on_workers = {executor for executors in workers for executor in executors}
    enabled = current.filter(enabled=True)
    for executor in enabled.order_by("executor").values_list("executor", flat=True).distinct():
        if executor not in on_workers and (error := _missing_executor_error(executor)):
            job_names = enabled.filter(executor=executor).order_by("name").values_list("name", flat=True)
            errors.append(f"job {some_names(list(job_names))}: {error}")
    errors += _errors_in_steps(enabled, on_workers)
    errors += _unknown_jobs(enabled)
    errors += _errors_in_management_commands(enabled)
    yield from (Finding("failed", error) for error in errors)
    if not errors:
        yield Finding("ok", f"{counted(current.count(), 'job')}, none flagged or without its executor")
    unreachable = enabled.filter(executor=EXTERNAL).exclude(pk__in=PingKey.objects.values("job_id"))
    if names := list(unreachable.order_by("name").values_list("name", flat=True)):
        yield Finding("warning", f'job {some_names(names)}: nothing can report its runs; see "steadybeat ping-url"')


def _errors_in_steps(jobs: QuerySet[Job], on_workers: set[str]) -> Iterator[str]:
    labels: defaultdict[str, list[str]] = defaultdict(list)
    for job in in_pages(jobs.filter(executor=WORKFLOW).only("name", "policy_json"), "name"):
        for name, step in job.policy.steps.items():
            if step.has_body and step.executor not in on_workers:
                labels[step.executor].append(label_of(job.name, name))
    for executor, names in sorted(labels.items()):
        if error := _missing_executor_error(executor):
            yield f"step {some_names(names)}: {error}"


def _errors_in_management_commands(jobs: QuerySet[Job]) -> Iterator[str]:
    """A deploy may have removed a command, or one of its options, since the job was saved."""
    if registry.executors.get(Manage.type) is not Manage:
        return
    uses = [(f'job "{job.name}"', job.settings) for job in in_pages(jobs.filter(executor=Manage.type), "name")]
    for job in in_pages(jobs.filter(executor=WORKFLOW), "name"):
        steps = [(name, step) for name, step in job.policy.steps.items() if step.executor == Manage.type]
        uses += [(f'step "{label_of(job.name, name)}"', job.settings | step.settings) for name, step in steps]
    for user, settings in uses:
        try:
            if (name := settings.get("command")) and not refers_to_secret(name):
                command_line.check_name(name)
                command_line.check_arguments(name, list(map(str, settings.get("args", ()))))
        except ValueError as error:
            yield f"{user}: {error}"


def _unknown_jobs(jobs: QuerySet[Job]) -> Iterator[str]:
    """A job may have been removed since another named it. And beat does not store a job that names an unknown one."""
    naming = jobs.filter(Q(executor=WORKFLOW) | Q(schedule__startswith="after "))
    declared = {spec.name: spec for scheduler in schedulers for spec in scheduler.specs() if spec.enabled}
    specs = {job.name: job.spec for job in in_pages(naming, "name")} | declared
    known = KnownJobs(specs.values())
    return (str(problem) for spec in specs.values() for problem in known.problems(spec, even_if_stored=True))


def channels() -> Iterator[Finding]:
    known = KnownChannels()
    job_names: defaultdict[str, list[str]] = defaultdict(list)
    with_channels = queries.jobs(EVERYTHING, state="current").filter(policy_json__contains='"channels":')
    for job in in_pages(with_channels.only("name", "policy_json"), "name"):
        for channel in job.policy.alerts.channels or ():
            job_names[channel].append(job.name)
    # Beat rejects a scheduler's job that names an unknown channel, so such a job may be missing from the ledger.
    for spec in (spec for scheduler in schedulers for spec in scheduler.specs()):
        for channel in known.unknown(spec.alerts.channels or ()):
            job_names[channel].append(spec.name)
    unknown = known.unknown(sorted(job_names))
    for channel in unknown:
        yield Finding("failed", f"job {some_names(sorted(set(job_names[channel])))}: {known.error_for(channel)}")
    if job_names and not known.names:
        yield Finding(
            "warning", f"jobs name {some_names(sorted(job_names))}, but no channel is set up here or on a beat"
        )
    elif not unknown:
        yield Finding("ok", "no job names an unknown alert channel")
    yield from _channels_of_teams(known)


def _channels_of_teams(known: KnownChannels) -> Iterator[Finding]:
    team_names: defaultdict[str, list[str]] = defaultdict(list)
    for team, names in sorted(teams.channels_by_team().items()):
        for channel in names:
            team_names[channel].append(team)
    for channel in known.unknown(sorted(team_names)):
        yield Finding("failed", f"team {some_names(team_names[channel])}: {known.error_for(channel)}")
    if team_names and not known.names:
        yield Finding(
            "warning", f"teams name {some_names(sorted(team_names))}, but no channel is set up here or on a beat"
        )


def _missing_executor_error(executor: str) -> str:
    name = executor.removeprefix(CELERY_PREFIX)
    kind = "executor" if name == executor else "Celery task"
    known = registry.executors if name == executor else registry.celery_tasks()
    if name in known:
        return ""
    return f'no {kind} "{name}"{suggestion(name, known) or "; load its module with STEADYBEAT_MODULES"}'
