"""Checks that the stored jobs are valid, and that their executors and alert channels exist."""

from collections import defaultdict
from collections.abc import Iterator

from steadybeat.cli.checks import Finding
from steadybeat.cli.paging import in_pages
from steadybeat.cli.terminal import counted
from steadybeat.executors.jobs.problems import some_names
from steadybeat.executors.registry import CELERY_PREFIX, registry
from steadybeat.executors.scheduler.service import schedulers
from steadybeat.executors.text import suggestion
from steadybeat.ledger import nodes, queries
from steadybeat.ledger.db import database
from steadybeat.ledger.jobs.channel_names import KnownChannels
from steadybeat.ledger.models import Role


def definitions() -> Iterator[Finding]:
    current = queries.jobs().filter(retired_at=None)
    faults = [
        f'job "{job.name}" is set aside: {job.problem}'
        for job in in_pages(current.exclude(problem="").only("name", "problem"), "name")
    ]
    # A worker may have been started with modules that this process was not given.
    workers = nodes.live(Role.WORKER, database.now()).values_list("executors", flat=True)
    on_workers = {executor for executors in workers for executor in executors}
    enabled = current.filter(enabled=True)
    for executor in enabled.order_by("executor").values_list("executor", flat=True).distinct():
        if executor not in on_workers and (lack := _lack_of(executor)):
            users = enabled.filter(executor=executor).order_by("name").values_list("name", flat=True)
            faults.append(f"job {some_names(list(users))}: {lack}")
    yield from (Finding("failed", fault) for fault in faults)
    if not faults:
        yield Finding("ok", f"{counted(current.count(), 'job')}, none flagged or without its executor")


def channels() -> Iterator[Finding]:
    known = KnownChannels()
    users: defaultdict[str, list[str]] = defaultdict(list)
    naming = queries.jobs().filter(retired_at=None, policy_json__contains='"channels":')
    for job in in_pages(naming.only("name", "policy_json"), "name"):
        for channel in job.policy.alerts.channels or ():
            users[channel].append(job.name)
    # A beat refuses these, so they may never be stored.
    for spec in (spec for scheduler in schedulers for spec in scheduler.specs()):
        for channel in known.unknown(spec.alerts.channels or ()):
            users[channel].append(spec.name)
    unknown = known.unknown(sorted(users))
    for channel in unknown:
        yield Finding("failed", f"job {some_names(sorted(set(users[channel])))}: {known.error_for(channel)}")
    if users and not known.names:
        yield Finding("warning", f"jobs name {some_names(sorted(users))}, but no channel is set up here or on a beat")
    elif not unknown:
        yield Finding("ok", "no job names an unknown alert channel")


def _lack_of(executor: str) -> str:
    name = executor.removeprefix(CELERY_PREFIX)
    kind, known = ("executor", registry.executors) if name == executor else ("Celery task", registry.celery_tasks())
    if name in known:
        return ""
    return f'no {kind} "{name}"{suggestion(name, known) or "; load its module with STEADYBEAT_MODULES"}'
