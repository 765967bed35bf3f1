"""Recurring duties, on threads of their own so that they never delay firing."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from steadybeat.ledger.db import database

logger = logging.getLogger(__name__)

BREATHER_SECONDS = 0.05
COMPLAINT_INTERVAL = 60


class ThrottledErrorLog:
    """Logs a recurring error once a minute. An outage gets one line; anything else is a bug and gets its traceback."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._quiet_until = 0.0

    def log(self, error: BaseException) -> None:
        if time.monotonic() < self._quiet_until:
            return
        self._quiet_until = time.monotonic() + COMPLAINT_INTERVAL
        if isinstance(error, database.OUTAGES):
            logger.warning("%s waits for the database: %s", self._activity, database.describe(error))
        else:
            logger.error("%s failed, and will be tried again", self._activity, exc_info=error)


@dataclass
class _Duty:
    interval: float
    perform: Callable[[], object]
    due: float = 0


class Upkeep:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._lanes: defaultdict[str, list[_Duty]] = defaultdict(list)
        self._threads: list[threading.Thread] = []

    def every(self, seconds: float, duty: Callable[[], object], *, lane: str = "upkeep") -> None:
        """Call `duty` at this interval on the ledger's own connection, and sooner while it returns True.

        The duties of a lane share a thread and a database connection. A duty must not wait long on the network
        in a worker, since it keeps the worker from forking meanwhile.
        """
        self._lanes[lane].append(_Duty(seconds, duty))

    def start(self) -> None:
        for lane in self._lanes:
            self._threads.append(
                threading.Thread(target=self._serve, args=[lane], name=f"steadybeat-{lane}", daemon=True)
            )
            self._threads[-1].start()

    def stop(self, timeout: float = 5) -> None:
        self.stopping.set()
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self, lane: str) -> None:
        complaints = ThrottledErrorLog(lane.capitalize())
        while True:
            duty = min(self._lanes[lane], key=lambda duty: duty.due)
            if self.stopping.wait(max(duty.due - time.monotonic(), 0)):
                break
            has_more = False
            try:
                with database.own_connection():
                    has_more = duty.perform() is True
            except BaseException as error:  # Not even sys.exit() in a user's hook may end the thread.
                complaints.log(error)
            duty.due = time.monotonic() + (BREATHER_SECONDS if has_more else duty.interval)
        database.close_own_connection()
