"""Finds what a run printed, for the rule `on_output`."""

import uuid
from collections.abc import Mapping, Sequence

from steadybeat.executors.text import shortened
from steadybeat.ledger.models import Job, LogLine, Run, Step

CHARACTERS = 10_000
LINES_AT_EACH_END = 250
"""The run's job is locked meanwhile, so the middle of a long log is not read."""


def printed_by(job: Job, run: Run, new_lines: Sequence[LogLine]) -> str:
    """Its start and its end, or "" if it is blank. A workflow's is that of its steps. Secrets are masked already."""
    if not (run.started_at or run.log_size):
        return ""
    lines = _stored_lines({run.id: ""} | (_step_prefixes(run) if job.is_workflow else {}))
    lines += [line.text for line in new_lines if line.is_printed and line.run_id == run.id]
    text = "\n".join(lines)
    return shortened(text, CHARACTERS) if text.strip() else ""


def _step_prefixes(workflow: Run) -> dict[uuid.UUID, str]:
    names: dict[uuid.UUID | None, str] = dict(Step.objects.filter(workflow_id=workflow.id).values_list("pk", "name"))
    runs = Run.objects.filter(step_id__in=list(names)).values_list("pk", "step_id")
    return {run_id: f"[{names[step_id]}] " for run_id, step_id in runs}


def _stored_lines(prefixes: Mapping[uuid.UUID, str]) -> list[str]:
    """The printed lines of these runs, each after its run's prefix."""
    rows = LogLine.objects.filter(run_id__in=list(prefixes), is_printed=True).order_by("id")

    def between(start: int, end: int) -> list[str]:
        return [prefixes[run_id] + text for run_id, text in rows.values_list("run_id", "text")[start:end]]

    count = rows.count()
    if count <= 2 * LINES_AT_EACH_END:
        return between(0, count)
    cut = f"[... {count - 2 * LINES_AT_EACH_END:,} lines cut ...]"
    return [*between(0, LINES_AT_EACH_END), cut, *between(count - LINES_AT_EACH_END, count)]
