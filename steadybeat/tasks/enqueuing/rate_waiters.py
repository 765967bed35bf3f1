"""Beat starts the work that waits for a rate, as soon as the rate has room."""

import time
from collections.abc import Callable, Sequence

from steadybeat.ledger.db import database
from steadybeat.ledger.limits import rates
from steadybeat.ledger.models import Job, Run, Trigger
from steadybeat.ledger.upkeep import waiters
from steadybeat.tasks.broker.monitor import BrokerMonitor
from steadybeat.tasks.broker.publisher import BrokerDownError, Publisher

IDLE_SECONDS = 0.5
"""How often to look while nothing has waited lately."""
ALERT_SECONDS = 2
"""For how long after a grant more waiters are expected."""
POLL_SECONDS = 0.01
SERVING_SECONDS = 0.2
PRUNE_SECONDS = 5


class RateWaiters:
    def __init__(
        self, publisher: Publisher, broker: BrokerMonitor, hint_for: Callable[[Sequence[Job], Publisher], None]
    ) -> None:
        self._publisher = publisher
        self._broker = broker
        self._hint_for = hint_for
        self._look_at = 0.0
        self._alert_until = 0.0
        self._prune_at = 0.0

    def serve(self) -> bool:
        """Grant places for a moment, if any are due soon. True if it should be called again at once.

        Each delay here lowers the rate that a job achieves, since its next window begins with the late start.
        """
        began = time.monotonic()
        if began >= self._prune_at:
            self._prune_at = began + (0 if rates.prune() else PRUNE_SECONDS)
        if began < self._look_at or self._broker.down_since:
            return False
        while time.monotonic() < began + SERVING_SECONDS:
            due_at = waiters.next_due()
            wait = (due_at - database.now()).total_seconds() if due_at else float("inf")
            if wait <= 0:
                self._alert_until = time.monotonic() + ALERT_SECONDS
                self._grant()
            elif wait < 2 * IDLE_SECONDS or time.monotonic() < self._alert_until:
                time.sleep(min(wait, POLL_SECONDS))
            else:
                self._look_at = time.monotonic() + IDLE_SECONDS
                return False
        return True

    def _grant(self) -> None:
        outgoing = waiters.grant_due()
        try:
            self._publisher.send(outgoing)
        except BrokerDownError as error:
            self._broker.report_down(error)
        # Their lines are open again, and the rate may have room for more.
        lined_up = [job for job, work in outgoing if isinstance(work, Run) and work.trigger == Trigger.ENQUEUED]
        self._hint_for(lined_up, self._publisher)
