"""Finds the runs whose log, error, parameters or parts hold a phrase."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, Literal

from django.db.models import OuterRef, Q, Subquery
from django.db.models.lookups import IsNull
from pydantic import BaseModel, Field

from steadybeat.executors.jobs.redaction import children, mask_with_model
from steadybeat.executors.secrets import MASK
from steadybeat.ledger import queries
from steadybeat.ledger.models import Job, LogLine, Part, Run, Status
from steadybeat.ledger.on_demand import run_details
from steadybeat.ledger.search.phrases import Phrase
from steadybeat.ledger.search.positions import Found, Position
from steadybeat.ledger.search.run_filter import InvalidFilterError, RunFilter
from steadybeat.ledger.search.scanning import Scan
from steadybeat.ledger.workflows import graph

SECONDS = 1.5
"""So that the answer takes less than two."""
PHRASE_LIMIT = 200
_CONTEXT = 120
_PARTS_CHECKED = 100

Place = Literal["log", "error", "parameters", "part"]


@dataclass(frozen=True)
class Match:
    """A run's first match. Its line is cut to what stands around it."""

    run: Run
    whole: Job
    """Its job or, for a step, its workflow's."""
    place: Place
    before: str
    text: str
    after: str
    at: datetime

    @property
    def line(self) -> str:
        return self.before + self.text + self.after


class MatchData(BaseModel):
    run: str
    job: str = Field(description="For a step, its workflow.")
    step: str | None
    status: Status
    place: Place
    line: str = Field(description="The run's first matching line, cut to what stands around the match.")
    at: str = Field(description="When the line was logged, or else when the run ended or was created.")


class Results(BaseModel):
    items: list[MatchData]
    next_cursor: str | None = Field(description="Null once all has been searched.")
    timed_out: bool
    searched_to: str | None = Field(
        description="If it timed out: all runs that ended after this were searched. Null if it reached no ended run."
    )


def search(
    wanted: RunFilter,
    text: str,
    count: int,
    start: Position | None = None,
    *,
    sees_arguments: Callable[[Job], bool],
    seconds: float | None = None,
) -> Found[Match]:
    """In the order of `run_lists.by_end`, with steps. Load the executors first, or their parameters are all masked."""
    if not 0 < len(text := text.strip()) <= PHRASE_LIMIT:
        raise InvalidFilterError("grep", f"must have 1 to {PHRASE_LIMIT} characters")
    phrase = Phrase(text)
    in_log = phrase.in_column("text")
    in_error = phrase.in_column("error") | phrase.in_column("reason")
    in_part = in_error | phrase.in_json("item")

    @cache
    def jobs_of(job_id: int) -> tuple[Job, Job] | None:
        job = Job.objects.filter(pk=job_id).first()
        return None if not job or (whole := job.whole).deleted or whole.workflow_id else (job, whole)

    def lines_of(run: Run, whole: Job) -> Iterator[tuple[Place, str, datetime | None]]:
        """The database has matched what is stored. These are as they are shown, so a secret matches nothing."""
        for line in queries.log_of(run).filter(in_log)[:1]:
            yield "log", line.text, line.at
        yield from (("error", each, None) for each in (run.reason, run.error))
        if run.parameters:
            shown = run_details.settings_of(run, run.job, with_arguments=sees_arguments(whole)).parameters
            yield from (("parameters", each, None) for each in _matching_settings(phrase, shown))
        for part in _parts_of(run, in_part) if run.levels else ():
            item = mask_with_model(None, {"item": part.item})
            texts = (part.reason, part.error, *_matching_settings(phrase, item["item"], "item"))
            yield from (("part", each, part.finished_at) for each in texts)

    def pick(run: Run) -> Match | None:
        if not (jobs := jobs_of(run.job_id)):
            return None
        run.job, whole = jobs
        for place, line, at in lines_of(run, whole):
            if found := phrase.search(line):
                return Match(run, whole, place, *_around(found), at or run.finished_at or run.created_at)
        return None

    condition = in_error | phrase.in_json("parameters") | _has(LogLine, in_log)
    condition |= Q(levels__isnull=False) & _has(Part, in_part)
    scan = Scan(wanted, pick, Run.objects.defer("output", "arguments"), condition, with_steps=True)
    return scan.find(count, SECONDS if seconds is None else seconds, start)


def results_data(found: Found[Match]) -> dict[str, Any]:
    steps = graph.memberships([match.run for match in found.items])
    items = [
        {
            "run": str(match.run.id),
            "job": match.whole.name,
            "step": steps[match.run.step_id].step if match.run.step_id in steps else None,
            "status": match.run.status,
            "place": match.place,
            "line": match.line,
            "at": match.at.isoformat(),
        }
        for match in found.items
    ]
    return {
        "items": items,
        "next_cursor": found.rest and str(found.rest),
        "timed_out": found.timed_out,
        "searched_to": found.searched_to and found.searched_to.isoformat(),
    }


def _has(model: type[LogLine | Part], condition: Q) -> Q:
    # Not `Exists`, for which a database may search the whole table once for each window.
    first = model.objects.filter(condition, run_id=OuterRef("pk")).values("run_id")[:1]
    return Q(IsNull(Subquery(first), False))


def _parts_of(run: Run, condition: Q) -> Iterator[Part]:
    parts = Part.objects.filter(condition, run_id=run.id).defer("output").order_by("id")
    batch = list(parts[:_PARTS_CHECKED])
    while batch:
        yield from batch
        batch = list(parts.filter(id__gt=batch[-1].id)[:_PARTS_CHECKED])


def _matching_settings(phrase: Phrase, value: Any, path: str = "", name: str = "") -> Iterator[str]:
    """A line for each name or value that holds the phrase."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    shown = [name] if isinstance(value, dict | list) else [name, *text.split(MASK)]
    if any(map(phrase.search, shown)):
        yield f"{path}: {text}"
    for key, item in children(value).items():
        yield from _matching_settings(phrase, item, f"{path}.{key}".lstrip("."), key if isinstance(key, str) else "")


def _around(found: re.Match[str]) -> tuple[str, str, str]:
    before = found.string[: found.start()].rpartition("\n")[2].lstrip()
    after = found.string[found.end() :].partition("\n")[0].rstrip()
    return (
        before if len(before) <= _CONTEXT else f"…{before[-_CONTEXT:]}",
        found[0],
        after if len(after) <= _CONTEXT else f"{after[:_CONTEXT]}…",
    )
