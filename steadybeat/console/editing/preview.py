"""The schedule in words and its next times, from a form that is still being typed."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import ValidationError

from steadybeat.console.editing import sections
from steadybeat.console.ui import wording
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.jobs.problems import problems_from
from steadybeat.ledger.jobs import definition
from steadybeat.ledger.models import Job
from steadybeat.schedules import ScheduleError

TIMES_SHOWN = 6


class Preview(NamedTuple):
    words: str = ""
    times: Sequence[datetime] = ()
    zone: ZoneInfo | None = None
    fault: str = ""


def preview_of(job: Job | None, texts: Mapping[str, Any], now: datetime) -> Preview:
    if not (schedule := texts.get("schedule", "").strip()[:1000]):
        return Preview()
    limits = {field.name: text for field in sections.timing() if (text := texts.get(field.name, "").strip())}
    zone = texts.get("timezone", "").strip() or definition.default_timezone()
    try:
        policy = Policy.model_validate(limits)
        timetable = policy.timetable_for(schedule, zone, job.name if job else texts.get("name", "").strip())
        timetable.check_fires(now)
    except ValidationError as error:
        return Preview(fault=wording.sentence(next(problems_from("", Policy, error.errors())).message))
    except ScheduleError as error:
        return Preview(fault=wording.sentence(error if error.field == "schedule" else f"{error.field}: {error}"))
    # An interval keeps counting from where it began, unless the edit changes it.
    keeps_its_beat = job and (job.schedule, job.policy.initial_delay) == (timetable.text, policy.initial_delay)
    times = timetable.upcoming(now, TIMES_SHOWN, job.anchor if job and keeps_its_beat else None)
    return Preview(timetable.describe(), times, timetable.zone)
