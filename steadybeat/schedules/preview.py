"""What a schedule will do: shown by `steadybeat preview`, the API, the job editor and `steadybeat.preview`."""

from datetime import datetime
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from steadybeat.schedules.timetable import Timetable


class Preview(NamedTuple):
    schedule: str
    zone: ZoneInfo
    in_words: str
    slots: list[datetime]
    """In `zone`."""

    @classmethod
    def of(
        cls,
        timetable: Timetable,
        after: datetime,
        count: int,
        *,
        anchor: datetime | None = None,
        next_slot: datetime | None = None,
    ) -> Self:
        """Up to `count` slots later than `after`. `anchor` is when a saved job's schedule took effect.

        `next_slot` is a saved job's `next_run_at`, and replaces `after` as the start of the list. Unlike the timetable,
        it accounts for a skipped slot, and for when a second-delay job last ended.
        """
        if next_slot:
            slots = [next_slot.astimezone(timetable.zone), *timetable.upcoming(next_slot, count - 1, anchor)]
        else:
            slots = timetable.upcoming(after, count, anchor)
        return cls(timetable.text, timetable.zone, timetable.describe(), slots)
