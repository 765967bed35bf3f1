"""Builds the Sentry event for a failed run, and redacts possible secrets whatever the client's settings."""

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

MAX_ERROR_LENGTH = 8000
_TASK_WRAPPERS = ("steadybeat.tasks.plain.attempt", "steadybeat.executors.runtime.exits")


def is_left_to_host(job: Job, exception: BaseException | None = None) -> bool:
    """Whether the host's own Sentry client reports this job's errors (or this exception), so that we must not."""
    frames = walk_tb(exception.__traceback__ if exception else None)
    # A hook runs before the task, where the host's client does not catch errors.
    is_from_hook = any(frame.f_globals is vars(runner) for frame, _ in frames)
    return job.is_plain_task and not is_from_hook and client.host_reports_tasks()


def capture_failure(job: Job, run: Run, withheld: int, exception: BaseException | None, mask: Mask) -> None:
    """`withheld` is the number of failures since the job's last event that were not sent because of the rate limit."""
    import sentry_sdk
    from sentry_sdk.utils import event_from_exception

    event: Any
    if exception:
        event, hint = event_from_exception(exception, mechanism={"type": "steadybeat", "handled": False})
        if not isinstance(exception, Exception):  # The stack shows where the run was stopped; the reason says why.
            event["exception"]["values"][-1]["value"] = run.reason
    else:
        kind = "RunLost" if run.status == Status.LOST else "RunFailed"
        event = {"level": "error", "exception": {"values": [{"type": kind, "value": run.reason}]}}
        hint = {}
    with sentry_sdk.new_scope() as scope:
        scope.set_tags({"job": job.label, "run": str(run.id), "executor": job.executor, "status": str(run.status)})
        details = {
            "slot": run.scheduled_for and run.scheduled_for.isoformat(),
            "attempt": run.attempt,
            "worker": run.worker,
            "failures_in_a_row": job.failure_streak,
            "failures_without_event": withheld,
            "error": None if exception else shortened(run.error, MAX_ERROR_LENGTH),
        }
        scope.set_context("run", details)
        # The innermost scope's processor runs last, after those of the host's integrations.
        scope.add_event_processor(partial(_finalize_event, job.label, mask))
        sentry_sdk.capture_event(event, hint)


@cache
def install_event_filter() -> None:
    """Filter the events that user code or the SDK's integrations capture during a run."""
    from sentry_sdk.scope import global_event_processors

    # First, or the SDK's duplicate check would treat the exception of an event that we drop as already reported.
    global_event_processors.insert(0, _filter_event)


def _filter_event(event: Any, hint: Any) -> Any:
    if not (run := active_run()):
        return event
    if isinstance(run.host, ActiveRun) and is_left_to_host(run.host.claim.job):
        return _without_our_frames(event)  # A plain task has no secrets of ours.
    errors = event.get("exception", {}).get("values", ())
    if any((error.get("mechanism") or {}).get("type") == "celery" for error in errors):
        return None  # The task's own failure, which is reported when it is recorded.
    event.setdefault("tags", {}).update(job=run.job_name, run=run.id)
    return scrubbed(event, run.mask)


def _without_our_frames(event: Any) -> Any:
    """Sentry groups errors by their stacks, so the wrappers around a task would open new issues for old errors."""
    for error in event.get("exception", {}).get("values", ()):
        if stack := error.get("stacktrace"):
            stack["frames"] = [frame for frame in stack["frames"] if frame.get("module") not in _TASK_WRAPPERS]
    # Older SDKs add the start of the worker's guard process to the breadcrumbs of every task.
    if crumbs := event.get("breadcrumbs", {}).get("values"):
        crumbs[:] = [crumb for crumb in crumbs if "steadybeat-guard" not in str(crumb.get("message"))]
    return event


def _finalize_event(job_name: str, mask: Mask, event: Any, hint: Any) -> Any:
    event.update(fingerprint=["steadybeat", job_name], transaction=job_name)
    for key in ("sys.argv", "celery-job"):
        event.get("extra", {}).pop(key, None)
    return scrubbed(event, mask)


def scrubbed(event: Any, mask: Mask) -> Any:
    event.pop("breadcrumbs", None)
    if "exception" not in event and event.get("type") != "transaction":
        # Otherwise the SDK adds a stack, with its variables, after all processors have run.
        event.setdefault("threads", {"values": []})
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
