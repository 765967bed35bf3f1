"""Names the first items that failed in a mapped step, for alerts, commands and the console."""

import json
from typing import Any

from steadybeat.executors.jobs.redaction import mask_with_model
from steadybeat.executors.outcome import FAILURES
from steadybeat.ledger.models import Part, Run, Stage
from steadybeat.ledger.workflows import graph

NAMED = 3
ITEM_LENGTH = 80


def reason_of(run: Run) -> str:
    """Any run's reason. That of a failed step or workflow is followed by the failed items."""
    if run.status in FAILURES and (step_run := run if run.step_id else graph.first_failure(run)):
        return added_to(run.reason, step_run)
    return run.reason


def added_to(text: str, step_run: Run) -> str:
    if not (count := sum(level["failed"] for level in step_run.levels or ())):
        return text
    failed = Part.objects.filter(run_id=step_run.id, stage=Stage.DONE, status__in=FAILURES).order_by("id")
    if not (parts := list(failed.values_list("item", "reason")[: min(count, NAMED)])):
        return text
    items = "; ".join(f"{_item_as_text(item)} ({_cut(reason, 2 * ITEM_LENGTH)})" for item, reason in parts)
    more = f"; and {count - len(parts):,} more" if count > len(parts) else ""
    return f"{text}. Failed items: {items}{more}"


def _item_as_text(item: Any) -> str:
    return _cut(json.dumps(mask_with_model(None, {"item": item})["item"], ensure_ascii=False), ITEM_LENGTH)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
