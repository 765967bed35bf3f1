"""What counts as "not yet" for a step with `poll`."""

from steadybeat.executors.builtin import Command, Http
from steadybeat.executors.contract import Executor
from steadybeat.executors.outcome import Cause, Outcome, Status


def judged(outcome: Outcome, executor: type[Executor] | None = None) -> Outcome:
    """The body's outcome or, to have it called again, one with the cause `polling`. A plain task has no executor."""
    answer = outcome.output if outcome.cause == Cause.ERROR and isinstance(outcome.output, dict) else {}
    if executor and issubclass(executor, Command):
        reason = outcome.reason if answer.get("exit_code") == 1 else ""  # As from `test` and `grep`.
    elif executor and issubclass(executor, Http):
        reason = outcome.reason if "status" in answer else ""
    else:
        is_false = outcome.status is Status.SUCCEEDED and not outcome.output
        reason = "it has not returned anything true yet" if is_false else ""
    return Outcome(Status.SUCCEEDED, reason=reason, cause=Cause.POLLING) if reason else outcome
