"""Publishes the outbox."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

from celery import Celery
from django import db
from django.db.models import TextField
from django.db.models.functions import Cast

from steadybeat.config.mode import is_standalone
from steadybeat.executors.jobs.policy import Overlap
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import nodes, pace
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Part, Run, Work
from steadybeat.ledger.runs import outbox, plain_tasks
from steadybeat.ledger.runs.outbox import Outgoing
from steadybeat.ledger.upkeep import reaping
from steadybeat.tasks.broker import messages
from steadybeat.tasks.broker.connection import BrokerLink
from steadybeat.tasks.plain.call import PlainCall, PublishResult

T = TypeVar("T")

PLAIN_TASKS_AT_ONCE = 25
"""A crash leaves at most this many sends in doubt."""


class BrokerDownError(Exception):
    """What was not published stays in the outbox."""


class Publisher:
    def __init__(self, app: Celery) -> None:
        self._app: Any = app
        self._link = BrokerLink(app)

    def send(self, parcels: Sequence[Outgoing]) -> None:
        by_queue: defaultdict[str, list[Outgoing]] = defaultdict(list)
        plain: list[Outgoing] = []
        for parcel in parcels:
            if parcel.is_plain_task:
                plain.append(parcel)
            else:
                by_queue[self._queue_of(*parcel)].append(parcel)
        for queue, of_queue in by_queue.items():
            self._send_hints(queue, of_queue)
        if plain:
            self._send_plain_tasks(plain)

    def send_copy(self, parcel: Outgoing, queue: str) -> None:
        """A further message for an executor's work, which stays on record with its own queue."""
        with self._publishing([]):
            messages.publish_hints(self._app, self._link.producer, queue, [parcel])

    def is_empty(self, queue: str) -> bool:
        with self._publishing([]):
            depth = self._link.depth(queue)
        return not depth

    def queues_of(self, job: Job) -> tuple[str, str]:
        """Where the job's runs would go now, and where its parts would."""
        of_runs = of_parts = job.policy.queue or self._default_queue
        if job.is_plain_task:
            try:
                of_runs = PlainCall.of(self._app, job, Run(), json.dumps(job.settings)).queue
            except Exception:
                of_runs = ""  # Sending will fail the runs, with the cause.
        return of_runs, of_parts

    def _queue_of(self, job: Job, work: Work) -> str:
        is_addressed = isinstance(work, Part) and work.node_id
        return work.queue if is_addressed else job.policy.queue or self._default_queue

    @cached_property
    def _default_queue(self) -> str:
        return messages.default_queue(self._app)

    def _send_hints(self, queue: str, parcels: list[Outgoing]) -> None:
        works = [parcel.work for parcel in parcels]
        with self._publishing(works):
            messages.publish_hints(self._app, self._link.producer, queue, parcels)
            for work in works:
                work.queue = queue
            outbox.mark_sent(works)

    def _send_plain_tasks(self, parcels: list[Outgoing]) -> None:
        # As text, so that settings which cannot be read fail their own run alone.
        jobs = Job.objects.filter(pk__in={job.pk for job, _ in parcels})
        rows = jobs.values_list("pk", "executor", Cast("settings", TextField()))
        settings = {(pk, executor): text for pk, executor, text in rows}
        served = nodes.known_queues()
        calls: dict[Run, PlainCall] = {}
        awaited: set[Run] = set()
        for job, run in parcels:
            assert isinstance(run, Run)
            if (job.pk, job.executor) not in settings:
                continue  # These are another executor's settings by now. The run stays in the outbox.
            with self._publishing([run]):
                calls[run] = call = PlainCall.of(self._app, job, run, settings[job.pk, job.executor])
                run.queue, run.priority = call.queue, call.priority
                if call.queue in served or self._is_ours(job, call):
                    awaited.add(run)
        with self._publishing([]):
            # A broker found dead now leaves nothing in doubt.
            self._link.depth(self._default_queue)
        runs = list(calls)
        for at in range(0, len(runs), PLAIN_TASKS_AT_ONCE):
            self._publish_once(runs[at : at + PLAIN_TASKS_AT_ONCE], calls, awaited)

    def _is_ours(self, job: Job, call: PlainCall) -> bool:
        """Whether to wait for a Steadybeat worker on a queue that none has served yet."""
        if job.last_status == Status.SENT or not call.queue:
            return False  # Some other worker has been taking its messages.
        is_loaded = call.name in self._app.tasks
        if job.policy.overlap is Overlap.ALLOW:
            return is_loaded and is_standalone()  # A project's workers may not have Steadybeat yet.
        return is_loaded or call.queue == self._default_queue

    def _publish_once(self, runs: list[Run], calls: dict[Run, PlainCall], awaited: set[Run]) -> None:
        waiting = _insist(lambda: outbox.begin_sending(runs))
        results: dict[Run, PublishResult] = {}
        try:
            while waiting:
                with self._publishing([]):
                    producer = self._link.producer
                run = waiting.pop(0)
                with self._publishing([run]):
                    results[run] = calls[run].publish(self._app, producer, is_awaited=run in awaited)
        finally:
            _insist(lambda: _settle(results, waiting))

    @contextmanager
    def _publishing(self, works: Sequence[Work]) -> Iterator[None]:
        """An outage ends the round. Any other error fails this work alone, since it would recur."""
        try:
            yield
        except db.Error:
            raise
        except Exception as error:
            self._link.reset()
            if self._link.is_outage(error) or not works:
                raise BrokerDownError(database.describe(error)) from error
            failure = Outcome.of_error(f"its message could not be sent: {type(error).__name__}: {error}")
            reaping.fail_unsendable(works, failure.storable())


def _settle(results: dict[Run, PublishResult], unsent: list[Run]) -> None:
    if unsent:
        outbox.put_back(unsent)
    countdowns = {run: result.countdown for run, result in results.items() if result.outcome is None}
    outbox.finish_sending([run for run, countdown in countdowns.items() if not countdown])
    for run, countdown in countdowns.items():
        if countdown:
            outbox.mark_delayed(run, countdown)
    if ended := {run: result.outcome.storable() for run, result in results.items() if result.outcome}:
        plain_tasks.end_at_sending(ended)


def _insist(step: Callable[[], T]) -> T:
    """Giving up at a database error would leave sends in doubt that are not."""
    return database.with_retries(step, purpose="record a send", timeout=pace.lease().total_seconds())
