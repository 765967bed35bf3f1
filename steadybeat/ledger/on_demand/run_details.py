"""What is shown only for one run at a time: its settings, and why it waits. Each takes a few indexed queries."""

from datetime import datetime
from typing import Annotated, Any, NamedTuple

from django.utils.translation import gettext_noop
from pydantic import Field

from steadybeat.executors.jobs import parameters, task_arguments
from steadybeat.executors.jobs.workflows import secrecy
from steadybeat.executors.registry import WORKFLOW
from steadybeat.ledger import nodes, revisions, shapes
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, NodeKind, Revision, Run, Stage, Status
from steadybeat.ledger.shapes import Computed


class Settings(NamedTuple):
    """With secrets masked."""

    parameters: dict[str, Any]
    whole: dict[str, Any] | None
    """Those that it started with or, while it waits, would start with. None if they are not known."""
    has_job_changed: bool


class Wait(NamedTuple):
    """A sentence that the console can translate, and the values that go into it."""

    sentence: str
    values: dict[str, Any] = {}


def settings_of(run: Run, job: Job, *, with_arguments: bool = True) -> Settings:
    """Without `with_arguments`, a plain task's positional arguments are masked too."""
    will_start = run.status == Status.QUEUED and run.job_version is None
    revision = revisions.of_run(run)
    given = parameters_of(run, job, revision, with_arguments=with_arguments)
    if revision and not will_start:
        used = revision.executor
        own = revision.settings
    else:
        used = job.executor
        own = job.spec.shown_settings()
    if not with_arguments:
        own = task_arguments.hidden(used, own)
    whole = parameters.overlaid(used, own, given)
    return Settings(given, whole if will_start or run.job_version else None, bool(revision))


def parameters_of(run: Run, job: Job, revision: Revision | None, *, with_arguments: bool) -> dict[str, Any]:
    """With secrets masked. It makes no query."""
    executor = (revision or job).executor
    if executor == WORKFLOW:
        graph = revisions.steps_of(revision) if revision else job.policy.steps
        given = secrecy.shown_settings(graph, run.parameters or {})
    else:
        given = parameters.masked(executor, run.parameters or {})
    return given if with_arguments else task_arguments.hidden(executor, given)


def wait_of(run: Run, job: Job, now: datetime) -> Wait | None:
    if run.status != Status.QUEUED:
        return None
    if run.stage == Stage.OUTSIDE:
        return Wait(gettext_noop("It waits for a report, and without one is missed %(when)s."), {"when": run.due_at})
    if job.on_hold and run.stage != Stage.WAITING and run.ready_at <= now:
        return Wait(gettext_noop("It cannot start until the hold on its job ends."))
    if run.stage == Stage.HELD:
        return Wait(gettext_noop("It waits for the job's earlier runs to end."))
    if run.stage == Stage.BLOCKED:
        return Wait(gettext_noop("It cannot start yet: %(reason)s."), {"reason": run.reason})
    if run.stage == Stage.WAITING:
        return Wait(gettext_noop("It is %(reason)s."), {"reason": run.reason})
    is_in_ledger = run.stage in (Stage.DELAYED, Stage.PENDING)
    if is_in_ledger and (wait := _wait_for_job(job)):
        return wait
    if run.ready_at > now:
        return Wait(gettext_noop("It is due %(when)s."), {"when": run.ready_at})
    if is_in_ledger:
        return _wait_in_line(run, job, now)
    if run.stage in (Stage.UNSENT, Stage.SENDING):
        return Wait(gettext_noop("It waits for a beat to put it on the broker."))
    if run.queue not in nodes.served_queues(now) and nodes.live(NodeKind.WORKER, now).exists():
        return Wait(gettext_noop("It is due, but no worker serves the queue “%(queue)s”."), {"queue": run.queue})
    return Wait(gettext_noop("It waits for a worker on the queue “%(queue)s”."), {"queue": run.queue})


def _wait_for_job(job: Job) -> Wait | None:
    if job.retired_at:
        return Wait(gettext_noop("Its job is retired, so it will be cancelled."))
    if job.paused:
        return Wait(gettext_noop("It cannot start until its job is resumed."))
    if not job.enabled:
        return Wait(gettext_noop("It cannot start until its job is enabled."))
    if job.policy_error:
        return Wait(gettext_noop("It cannot start yet: %(reason)s."), {"reason": job.policy_error})
    return None


def _wait_in_line(run: Run, job: Job, now: datetime) -> Wait:
    if (run.stage == Stage.DELAYED or job.is_plain_task) and not nodes.live(NodeKind.BEAT, now).exists():
        return Wait(gettext_noop("It is due, but no beat is alive."))
    reasons = (
        Run.objects.filter(line=-run.line).exclude(cause="").values_list("reason", flat=True)[:1] if run.line else []
    )
    if reason := next(iter(reasons), ""):
        return Wait(gettext_noop("It is behind a run that cannot start yet: %(reason)s."), {"reason": reason})
    if job.is_plain_task or run.stage == Stage.DELAYED:
        return Wait(gettext_noop("It is due, and waits its turn."))
    served = nodes.served_queues(now)
    if not served and nodes.live(NodeKind.WORKER, now).exists():
        return Wait(gettext_noop("It is due, but every worker is stopping."))
    if not served:
        return Wait(gettext_noop("It is due, but no worker is alive."))
    if (queue := job.policy.queue) and queue not in served:
        return Wait(gettext_noop("It is due, but no worker serves the queue “%(queue)s”."), {"queue": queue})
    return Wait(gettext_noop("It is due, and waits for a worker to take it."))


def wait_in_english(run: Run, job: Job, *_: Any) -> str | None:
    if not (wait := wait_of(run, job, database.now())):
        return None
    times = {key: f"at {value.isoformat()}" for key, value in wait.values.items() if isinstance(value, datetime)}
    return wait.sentence % (wait.values | times)


class RunDetail(shapes.Run):
    parameters: Annotated[dict[str, Any], Computed(lambda run, job, _, settings: settings.parameters)] = Field(
        description="The settings that were given for this run alone, with secrets masked."
    )
    settings: Annotated[dict[str, Any] | None, Computed(lambda run, job, _, settings: settings.whole)] = Field(
        description="What it started with, or would start with now, with secrets masked. Null if that is not known."
    )
    job_changed: Annotated[bool, Computed(lambda run, job, _, settings: settings.has_job_changed)] = Field(
        description="Whether its job's executor or settings have been edited since."
    )
    waiting: Annotated[str | None, Computed(wait_in_english)] = Field(description="Why a queued run has not started.")


def run_detail(run: Run, job: Job, *, with_arguments: bool = True) -> dict[str, Any]:
    return RunDetail.data(run, job, shapes.Graphs([run]), settings_of(run, job, with_arguments=with_arguments))
