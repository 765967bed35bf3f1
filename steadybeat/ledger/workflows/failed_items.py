"""Finds the first items that failed in a mapped run or step, for its reason, alerts, commands and the console."""

from steadybeat.executors.outcome import FAILURES
from steadybeat.executors.runtime import failed_parts
from steadybeat.executors.runtime.failed_parts import FailedPart
from steadybeat.ledger.models import Part, Run, Stage
from steadybeat.ledger.workflows import graph


def first_of(run: Run) -> list[FailedPart]:
    """Makes no query unless a part has failed."""
    if not (count := _count(run)):
        return []
    failed = Part.objects.filter(run_id=run.id, stage=Stage.DONE, status__in=FAILURES).order_by("id")
    return [FailedPart(*row) for row in failed.values_list("item", "reason")[: min(count, failed_parts.NAMED)]]


def reason_of(run: Run) -> str:
    """Any run's reason. That of a failure is followed by its failed items, or those of its failed step."""
    if run.status in FAILURES and (mapped := run if run.levels else graph.first_failure(run)):
        return added_to(run.reason, mapped)
    return run.reason


def added_to(text: str, mapped: Run) -> str:
    """A run's reduce step names them in its reason, so this is for a run that ended before that, as by a timeout."""
    return text if failed_parts.LEAD in text else failed_parts.named_in(text, first_of(mapped), _count(mapped))


def _count(run: Run) -> int:
    return sum(level["failed"] for level in run.levels or ())
