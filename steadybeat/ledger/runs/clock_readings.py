"""Places readings of the database's clock on this process's monotonic clock, to tell the time without asking."""

from datetime import UTC, datetime

DRIFT = 0.001
"""Twice what NTP slews a clock by at most."""


class ClockReadings:
    def __init__(self) -> None:
        self._latest = (datetime.fromtimestamp(0, UTC), float("-inf"))

    def place(self, at: datetime, *, asked: float, answered: float) -> float:
        """The latest monotonic time by which the database's clock cannot have passed `at`.

        A question may be slow on its way, so an earlier reading that was quicker often tells more.
        """
        earlier_at, earlier_place = self._latest
        since = (at - earlier_at).total_seconds()
        inferred = earlier_place + since - DRIFT * abs(since)
        # Outside these bounds it is no better, or one of the clocks has jumped.
        place = inferred if asked < inferred <= answered else asked
        self._latest = (at, place)
        return place
