"""A failed run as a Sentry event, without what could be secret, whatever the client's own settings."""

from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from traceback import walk_tb
from typing import Any

from steadybeat.executors.ownership import active_run
from steadybeat.executors.runtime import runner
from steadybeat.executors.text import shortened
from steadybeat.ledger.models import Job, Run, Status
from steadybeat.tasks.execution.active_run import ActiveRun
from steadybeat.tasks.sentry import client

Mask = Callable[[str], str]

ERROR_SHOWN = 8000
_TASK_WRAPPERS = ("steadybeat.tasks.plain.attempt", "steadybeat.executors.runtime.exits")


def is_left_to_host(job: Job, exception: BaseException | None = None) -> bool:
    """Whether the host's client decides by itself what to send of the job's body, or of this exception from it."""
    frames = walk_tb(exception.__traceback__ if exception else None)
    # A hook is called before the task, where the host's client does not look.
    is_from_hook = any(frame.f_globals is vars(runner) for frame, _ in frames)
    return job.is_plain_task and not is_from_hook and client.host_reports_tasks()


def capture_failure(job: Job, run: Run, withheld: int, exception: BaseException | None, mask: Mask) -> None:
    """`withheld` counts the failures since the job's last event that had none of their own."""
    import sentry_sdk
    from sentry_sdk.utils import event_from_exception

    event: Any
    if exception:
        event, hint = event_from_exception(exception, mechanism={"type": "steadybeat", "handled": False})
        if not isinstance(exception, Exception):  # The stack shows where it was stopped, and the reason says why.
            event["exception"]["values"][-1]["value"] = run.reason
    else:
        kind = "RunLost" if run.status == Status.LOST else "RunFailed"
        event, hint = {"level": "error", "exception": {"values": [{"type": kind, "value": run.reason}]}}, {}
    with sentry_sdk.new_scope() as scope:
        scope.set_tags({"job": job.name, "run": str(run.id), "executor": job.executor, "status": str(run.status)})
        details = {
            "slot": run.scheduled_for and run.scheduled_for.isoformat(),
            "attempt": run.attempt,
            "worker": run.worker,
            "failures_in_a_row": job.failure_streak,
            "failures_without_event": withheld,
            "error": None if exception else shortened(run.error, ERROR_SHOWN),
        }
        scope.set_context("run", details)
        # The innermost scope's processor has the last word, after those of the host's integrations.
        scope.add_event_processor(partial(_finished, job.name, mask))
        sentry_sdk.capture_event(event, hint)


@cache
def guard_runs() -> None:
    """Watch the events that others raise while a body executes."""
    from sentry_sdk.scope import global_event_processors

    # Ahead of the SDK's check for duplicates, which would take a dropped event's exception for reported.
    global_event_processors.insert(0, _during_run)


def _during_run(event: Any, hint: Any) -> Any:
    if not (run := active_run()):
        return event
    if isinstance(run.host, ActiveRun) and is_left_to_host(run.host.claim.job):
        return _as_without_steadybeat(event)  # A plain task has no secrets of ours.
    errors = event.get("exception", {}).get("values", ())
    if any((error.get("mechanism") or {}).get("type") == "celery" for error in errors):
        return None  # The task's own failure, which is reported when it is recorded.
    event.setdefault("tags", {}).update(job=run.job_name, run=run.id)
    return _scrubbed(event, run.mask)


def _as_without_steadybeat(event: Any) -> Any:
    """Sentry groups errors by their stacks, so the wrappers around a task would open new issues for old errors."""
    for error in event.get("exception", {}).get("values", ()):
        if stack := error.get("stacktrace"):
            stack["frames"] = [frame for frame in stack["frames"] if frame.get("module") not in _TASK_WRAPPERS]
    # Older SDKs keep a subprocess of the worker's start as a breadcrumb of every task.
    if crumbs := event.get("breadcrumbs", {}).get("values"):
        crumbs[:] = [crumb for crumb in crumbs if "steadybeat-guard" not in str(crumb.get("message"))]
    return event


def _finished(job_name: str, mask: Mask, event: Any, hint: Any) -> Any:
    event.update(fingerprint=["steadybeat", job_name], transaction=job_name)
    for key in ("sys.argv", "celery-job"):
        event.get("extra", {}).pop(key, None)
    return _scrubbed(event, mask)


def _scrubbed(event: Any, mask: Mask) -> Any:
    event.pop("breadcrumbs", None)
    if "exception" not in event and event.get("type") != "transaction":
        event.setdefault(
            "threads", {"values": []}
        )  # Or the SDK adds a stack, with its variables, after all processors.
    for kind in ("exception", "threads"):
        for item in event.get(kind, {}).get("values", ()):
            for frame in (item.get("stacktrace") or {}).get("frames", ()):
                frame.pop("vars", None)
    return _masked(event, mask)


def _masked(value: Any, mask: Mask) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, mask) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item, mask) for item in value]
    if isinstance(value, str):
        return mask(value)
    from sentry_sdk.utils import safe_repr

    # The SDK sends any other object as its repr.
    text = safe_repr(value)
    return value if (masked := mask(text)) == text or isinstance(value, int | float | datetime | None) else masked
