"""Finds and syncs the rows that differ from their jobs, including those changed without a signal."""

import logging
from collections.abc import Collection, Iterator
from datetime import datetime
from time import monotonic

from django import db
from django.db.models import Q

from steadybeat.ledger.bridge import handover, sync
from steadybeat.ledger.bridge.handover import Handover
from steadybeat.ledger.bridge.run_counts import Correction
from steadybeat.ledger.db import database
from steadybeat.ledger.models.periodic_task import STALE, Mirror
from steadybeat.tasks.bridge import table

logger = logging.getLogger(__name__)

FULL_PASS_SECONDS = 30
PAUSE_FACTOR = 8
"""A busy table always has changes, so each comparison is followed by a pause of this many times its duration."""
MAX_PAUSE_SECONDS = 8


def mirror(row_ids: Collection[int], created: Collection[int] = ()) -> list[Correction]:
    """Sync these rows to their jobs. A row that the database rejects does not block the others."""
    corrections = []
    for page in table.in_pages(row_ids):
        try:
            corrections += sync.mirror_rows(page, table.read, created)
        except (db.IntegrityError, db.DataError):  # Most often, another process created the same job just now.
            for row_id in page:
                try:
                    corrections += sync.mirror_rows([row_id], table.read)
                except (db.IntegrityError, db.DataError) as error:
                    logger.error("Periodic task %s cannot be mirrored: %s", row_id, database.describe(error))
    return corrections


def compare_and_sync(state: Handover) -> Iterator[None]:
    """One pass over the table: compare each page's digest sum with the mirrors', and sync the pages that differ.

    It yields after the comparison and after each page, so that other duties can run in between.
    """
    mirrors = Mirror.objects.filter(armed=state.since is not None)
    row_sums = table.row_sums()
    mirror_sums = table.page_sums(mirrors, "digest")
    if not state.is_settled:
        not_switched = Mirror.objects.filter(armed=state.since is None)
        mirror_sums |= dict.fromkeys(table.page_sums(not_switched, "digest"), (0, STALE))
    yield
    if state.since and not state.is_settled:
        # Frequent intervals go first: they would miss slots while a large table is being taken over.
        frequent = Q(interval__period="microseconds") | Q(interval__period="seconds", interval__every__lt=60)
        mirror(list(table.rows().filter(frequent, enabled=True).values_list("pk", flat=True)[: table.PAGE]))
    pages = row_sums.keys() | mirror_sums.keys()
    for first in sorted(page for page in pages if row_sums.get(page) != mirror_sums.get(page)):
        page = Q(pk__gte=first, pk__lt=first + table.PAGE)
        rows = table.digests(table.rows().filter(page))
        known = Mirror.objects.filter(page).values_list("pk", "digest", "armed")
        mirrored = {pk: digest if armed == (state.since is not None) else STALE for pk, digest, armed in known}
        mirror([pk for pk in rows.keys() | mirrored.keys() if rows.get(pk) != mirrored.get(pk)])
        yield
    if state.since and not state.is_settled:
        handover.mark_settled(state)


class Reconciler:
    """Runs a pass when django-celery-beat's change stamp moves, and at least every `FULL_PASS_SECONDS`."""

    def __init__(self) -> None:
        self._pass: Iterator[None] | None = None
        self._seen: tuple[datetime | None, object] | None = None
        self._paused_until = 0.0
        self._full_pass_at = 0.0

    def step(self, state: Handover) -> bool:
        """Do the next step of a pass, if one is due. Returns True while there is more to do."""
        if self._seen and self._seen[0] != state.since:
            self._pass = None
            self._paused_until = 0
        if not self._pass:
            return self._begin(state)
        current_pass = self._pass
        full_pass_at = self._full_pass_at
        # Cleared during the step, so that a pass which raises is started again.
        self._pass = None
        self._full_pass_at = 0
        for _ in current_pass:
            self._pass = current_pass
            break
        self._full_pass_at = full_pass_at
        return self._pass is not None

    def _begin(self, state: Handover) -> bool:
        started = monotonic()
        if started < self._paused_until:
            return False
        seen = (state.since, table.last_change())
        if seen == self._seen and started < self._full_pass_at:
            return False
        new_pass = compare_and_sync(state)
        next(new_pass)
        ended = monotonic()
        self._pass = new_pass
        self._seen = seen
        self._full_pass_at = started + FULL_PASS_SECONDS
        self._paused_until = ended + min((ended - started) * PAUSE_FACTOR, MAX_PAUSE_SECONDS)
        return True
