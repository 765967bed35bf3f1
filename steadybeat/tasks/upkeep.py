"""Runs recurring duties on background threads, so that they never delay firing."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from steadybeat.ledger.db import database

logger = logging.getLogger(__name__)

MIN_PAUSE_SECONDS = 0.05
ERROR_LOG_INTERVAL = 60


class ThrottledErrorLog:
    """Logs a recurring error at most once a minute. An outage gets one line; any other error gets its traceback."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._quiet_until = 0.0

    def log(self, error: BaseException) -> None:
        if time.monotonic() < self._quiet_until:
            return
        self._quiet_until = time.monotonic() + ERROR_LOG_INTERVAL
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
        """Call `duty` at this interval on the ledger's own connection, and again almost at once if it returns True.

        The duties of one lane share a thread and a database connection. In a worker, a duty must not wait long on the
        network, because the worker cannot fork while a duty runs.
        """
        self._lanes[lane].append(_Duty(seconds, duty))

    def start(self) -> None:
        for lane in self._lanes:
            self._threads.append(
                threading.Thread(target=self._run_lane, args=[lane], name=f"steadybeat-{lane}", daemon=True)
            )
            self._threads[-1].start()

    def stop(self, timeout: float = 5) -> None:
        self.stopping.set()
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _run_lane(self, lane: str) -> None:
        error_log = ThrottledErrorLog(lane.capitalize())
        while True:
            duty = min(self._lanes[lane], key=lambda duty: duty.due)
            if self.stopping.wait(max(duty.due - time.monotonic(), 0)):
                break
            has_more = False
            try:
                with database.own_connection():
                    has_more = duty.perform() is True
            except BaseException as error:  # Not even sys.exit() in a user's hook may end the thread.
                error_log.log(error)
            duty.due = time.monotonic() + (MIN_PAUSE_SECONDS if has_more else duty.interval)
        database.close_own_connection()
