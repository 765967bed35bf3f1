"""How a run ended, in a form that any database can store."""

import json
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

from pydantic_core import to_jsonable_python

from steadybeat.executors.secrets import MASK
from steadybeat.executors.text import shortened, storable_text

OUTPUT_LIMIT = 256 * 1024
ERROR_LIMIT = 64 * 1024
REASON_LIMIT = 500


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    LOST = "lost"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"
    MISSED = "missed"
    SENT = "sent"


class Cause(StrEnum):
    """Why a run waits, or ended as it did. Code branches on this; the `reason` beside it is for people."""

    # A queued run waits.
    WAITING_FOR_TURN = "waiting-for-turn"
    WAITING_FOR_LOCK = "waiting-for-lock"
    WAITING_FOR_KEY = "waiting-for-key"
    CONCURRENCY_LIMIT = "concurrency-limit"
    RATE_LIMIT = "rate-limit"
    UNREADABLE_POLICY = "unreadable-policy"
    MISSING_CODE = "missing-code"

    # Someone stopped it, or its job.
    OPERATOR = "operator"
    APPLICATION = "application"
    PAUSED = "paused"
    DISABLED = "disabled"
    RETIRED = "retired"
    DELETED = "deleted"
    REVOKED = "revoked"

    # A rule of its job kept it from running.
    OVERLAP = "overlap"
    REPLACED = "replaced"
    CONDITION = "condition"
    EXPIRED = "expired"
    TOO_MANY_WAITING = "too-many-waiting"

    # Its slot could not be fired.
    NO_BEAT = "no-beat"
    CRON_DEADLINE = "cron-deadline"
    INVALID_SCHEDULE = "invalid-schedule"
    PREVIOUS_SCHEDULER = "previous-scheduler"

    # It failed, or was lost.
    ERROR = "error"
    TIMEOUT = "timeout"
    WORKER_LOST = "worker-lost"
    MESSAGE_LOST = "message-lost"

    # Only for workflows and their steps.
    SLEEPING = "sleeping"
    WAITING_FOR_JOB = "waiting-for-job"
    WAITING_FOR_EVENT = "waiting-for-event"
    WAITING_FOR_APPROVAL = "waiting-for-approval"
    POLLING = "polling"
    REFUSED = "refused"
    MARKED = "marked"
    PARENT_FAILED = "parent-failed"
    NOT_NEEDED = "not-needed"
    WORKFLOW_STOPPED = "workflow-stopped"
    STEP_FAILED = "step-failed"

    # Only for plain Celery tasks.
    ALREADY_QUEUED = "already-queued"
    TASK_REPLACED = "task-replaced"
    TASK_IGNORED = "task-ignored"
    OUTCOME_UNKNOWN = "outcome-unknown"


UNFINISHED = (Status.QUEUED, Status.RUNNING)
FAILURES = (Status.FAILED, Status.LOST)


@dataclass(frozen=True)
class Outcome:
    status: Status
    output: Any = None
    reason: str = ""
    """One line on why it did not succeed."""
    error: str = ""
    """The whole error, with its traceback."""
    exception: BaseException | None = field(default=None, compare=False, repr=False)
    cause: str = ""
    """The `Cause` that goes with its `reason`."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Not every exception can be pickled.
        return type(self), (self.status, self.output, self.reason, self.error, None, self.cause)

    @classmethod
    def of_error(cls, error: BaseException | str, output: Any = None, cause: Cause = Cause.ERROR) -> Self:
        if not isinstance(error, BaseException):
            return cls(Status.FAILED, output, reason=str(error), error=str(error), cause=cause)
        report = traceback.TracebackException.from_exception(error)
        while len(report.stack) > 1 and _is_framework_file(report.stack[0].filename):
            del report.stack[0]
        first = report
        while first.exceptions:  # A group's own message only counts its members.
            first = first.exceptions[0]
        message = next(line for line in first.format_exception_only() if not line.startswith(" "))
        return cls(Status.FAILED, output, message, "".join(report.format()), error, cause)

    def storable(self, mask: Callable[[str], str] = str, *, of_part: bool = False) -> Self:
        """A copy that can be stored: within the size limits, as plain JSON and text, and with secrets masked.

        A part's output is the input of `reduce`, so the part fails if its output cannot be stored whole.
        """
        output, problem = _stored(self.output, mask)
        if problem and of_part:
            reason = f"the part's output {problem}"
            failure = replace(self, status=Status.FAILED, reason=reason, error=reason, cause=Cause.ERROR)
            return replace(failure if self.status is Status.SUCCEEDED else self, output=None).storable(mask)
        return replace(
            self,
            output=output,
            reason=shortened(" ".join(storable_text(mask(self.reason)).split()), REASON_LIMIT),
            error=shortened(storable_text(mask(self.error)), ERROR_LIMIT),
        )


SUCCESS = Outcome(Status.SUCCEEDED)


def storable_value(value: Any, mask: Callable[[str], str] = str) -> Any:
    """Convert any value to JSON data. Unsupported objects become their repr, and oversized values truncated text."""
    return _stored(value, mask)[0]


def _stored(value: Any, mask: Callable[[str], str]) -> tuple[Any, str]:
    """The value to store, and the reason if the original could not be converted or was too large."""
    if value is None:
        return None, ""
    try:
        plain = _cleaned(value, mask)
        text = json.dumps(plain, ensure_ascii=False)
    except Exception as error:
        problem = f"could not be recorded: {type(error).__name__}"
        return f"[{type(value).__name__} output {problem}]", problem
    if (size := len(text.encode(errors="replace"))) <= OUTPUT_LIMIT:
        return plain, ""
    problem = f"has {size:,} bytes as JSON, over the limit of 256 KB; store it elsewhere and return its key"
    if len(text) <= OUTPUT_LIMIT:
        return plain, problem  # Truncation counts characters, not bytes, and these are within the limit.
    return shortened(plain if isinstance(plain, str) else text, OUTPUT_LIMIT), problem


def _cleaned(value: Any, mask: Callable[[str], str]) -> Any:
    match value:
        case int() | float() if mask(str(value)) == MASK:
            return MASK
        case None | bool() | int():
            return value
        case float():
            return value if value - value == 0 else str(value)
        case str():
            return storable_text(mask(value))
        case bytes():
            return _cleaned(value.decode(errors="backslashreplace"), mask)
        case dict():
            return {str(_cleaned(key, mask)): _cleaned(item, mask) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return [_cleaned(item, mask) for item in value]
    # Pydantic would consume an iterator, which may be infinite.
    return _cleaned(repr(value) if hasattr(value, "__next__") else to_jsonable_python(value, fallback=repr), mask)


def _is_framework_file(filename: str) -> bool:
    return any(
        part in filename for part in ("/steadybeat/executors/", "/steadybeat/tasks/", "/asyncio/", "/celery/app/")
    )
