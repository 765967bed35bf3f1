"""Keeps Flower's tasks in step with the ledger.

A Celery task is not its run: it succeeds when a run has mapped its parts or was cancelled, and says nothing when its
worker is killed. So the events of runs and parts are held back until the ledger has been asked, and the tasks that
have not ended there are asked about again.
"""

import asyncio
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery import states

from steadybeat.console.flower import verdicts
from steadybeat.console.flower.verdicts import Verdict
from steadybeat.tasks.broker import messages
from steadybeat.tasks.compat import flower
from steadybeat.tasks.upkeep import ThrottledErrorLog

PAUSE_SECONDS = 1
"""Far less than a finished run is kept."""
EVENTS_HELD = 100_000
"""While the database is down."""
_EVENT_TYPES = {states.FAILURE: "task-failed", states.REVOKED: "task-revoked"}


class Corrections:
    """`applications` are Flower's own and the copies that it feeds. All of this runs on Flower's event loop."""

    def __init__(self, *applications: Any) -> None:
        self._applications = applications
        self._store = flower.intercept_events(applications[0], self._on_event)
        self._held: deque[dict[str, Any]] = deque(maxlen=EVENTS_HELD)
        self._unfinished: set[uuid.UUID] = set()
        self._lock = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "steadybeat-ledger")

    async def keep_up(self) -> None:
        error_log = ThrottledErrorLog("Flower: reading the ledger")
        while True:
            await asyncio.sleep(PAUSE_SECONDS)
            try:
                await self.catch_up()
            except Exception as error:
                error_log.log(error)

    async def catch_up(self, task_id: str = "") -> Verdict | None:
        """Returns what the ledger says of that task, which Flower need not have heard of."""
        asked = messages.ledger_id(task_id)
        async with self._lock:
            events = list(self._held)
            ids = {uuid.UUID(event["uuid"]) for event in events} | self._unfinished | ({asked} if asked else set())
            found = await asyncio.wrap_future(self._thread.submit(verdicts.read, ids)) if ids else {}
            for event in events:
                if self._held and self._held[0] is event:  # Or else newer ones have pushed it out.
                    self._held.popleft()
                self._store(_as_it_ended(event, found.get(uuid.UUID(event["uuid"]))))
            known = [pk for pk, verdict in found.items() if self._correct(str(pk), verdict)]
            self._unfinished = {pk for pk in known if not found[pk].work.is_finished}
        return found.get(asked) if asked else None

    def _on_event(self, event: dict[str, Any]) -> None:
        if messages.ledger_id(event.get("uuid")):
            self._held.append(event)
        else:
            self._store(event)

    def _correct(self, task_id: str, verdict: Verdict) -> bool:
        """False if Flower does not have the task."""
        tasks = [(each, task) for each in self._applications if (task := flower.task_of(each, task_id))]
        for application, task in tasks:
            is_prefetched = (task.state, verdict.state) == (states.RECEIVED, states.PENDING)
            fields = {} if is_prefetched else verdict.fields
            flower.update_task(application, task, fields | {"name": task.name or verdict.name})
        return bool(tasks)


def _as_it_ended(event: dict[str, Any], verdict: Verdict | None) -> dict[str, Any]:
    """For the workers' counters and the metrics, which go by events."""
    if event["type"] == "task-succeeded" and verdict and verdict.state in _EVENT_TYPES:
        return event | {"type": _EVENT_TYPES[verdict.state]}
    return event
