"""Maps readings of the database's clock to this process's monotonic clock, to tell its time without a query."""

from datetime import UTC, datetime

from steadybeat.ledger.db.clock_estimate import DRIFT


class ClockReadings:
    def __init__(self) -> None:
        self._latest = (datetime.fromtimestamp(0, UTC), float("-inf"))

    def monotonic_time_of(self, at: datetime, *, asked: float, answered: float) -> float:
        """The latest monotonic time at which the database's clock had certainly not passed `at`.

        `asked` and `answered` are when the query that read `at` was sent and returned. If this query was slow to reach
        the database, an earlier and quicker one gives a tighter bound.
        """
        earlier_at, earlier_bound = self._latest
        since = (at - earlier_at).total_seconds()
        inferred = earlier_bound + since - DRIFT * abs(since)
        # Outside these limits the inferred bound is no tighter, or one of the clocks has jumped.
        bound = inferred if asked < inferred <= answered else asked
        self._latest = (at, bound)
        return bound
