"""Finds the rows that differ from their jobs, whatever changed them."""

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
REST_FACTOR, LONGEST_REST = 8, 8
"""A busy table changes all the time, so comparisons rest for a multiple of what they took, up to some seconds."""


def mirror(row_ids: Collection[int], created: Collection[int] = ()) -> list[Correction]:
    """One row that the database refuses does not hold up the others."""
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


def reconcile(charge: Handover) -> Iterator[None]:
    """One pass over the table. It yields after the comparison and after each page, for other duties to go on."""
    mirrors = Mirror.objects.filter(armed=charge.since is not None)
    theirs, ours = table.row_sums(), table.page_sums(mirrors, "digest")
    if not charge.is_settled:
        ours |= dict.fromkeys(table.page_sums(Mirror.objects.filter(armed=charge.since is None), "digest"), (0, STALE))
    yield
    if charge.since and not charge.is_settled:
        # Taking over a large table takes a while, and these would miss slots meanwhile.
        frequent = Q(interval__period="microseconds") | Q(interval__period="seconds", interval__every__lt=60)
        mirror(list(table.rows().filter(frequent, enabled=True).values_list("pk", flat=True)[: table.PAGE]))
    for first in sorted(page for page in theirs.keys() | ours.keys() if theirs.get(page) != ours.get(page)):
        page = Q(pk__gte=first, pk__lt=first + table.PAGE)
        rows = table.digests(table.rows().filter(page))
        known = Mirror.objects.filter(page).values_list("pk", "digest", "armed")
        mirrored = {pk: digest if armed == (charge.since is not None) else STALE for pk, digest, armed in known}
        mirror([pk for pk in rows.keys() | mirrored.keys() if rows.get(pk) != mirrored.get(pk)])
        yield
    if charge.since and not charge.is_settled:
        handover.settle(charge)


class Reconciler:
    def __init__(self) -> None:
        self._pass: Iterator[None] | None = None
        self._seen: tuple[datetime | None, object] | None = None
        self._resting_until = self._full_pass_at = 0.0

    def step(self, charge: Handover) -> bool:
        """Do a little, if anything is due. True while there is more."""
        if self._seen and self._seen[0] != charge.since:
            self._pass, self._resting_until = None, 0
        if not self._pass:
            return self._begin(charge)
        under_way, self._pass = self._pass, None
        full_pass_at, self._full_pass_at = self._full_pass_at, 0  # A pass that fails is begun again.
        for _ in under_way:
            self._pass = under_way
            break
        self._full_pass_at = full_pass_at
        return self._pass is not None

    def _begin(self, charge: Handover) -> bool:
        started = monotonic()
        if started < self._resting_until:
            return False
        state = (charge.since, table.last_change())
        if state == self._seen and started < self._full_pass_at:
            return False
        begun = reconcile(charge)
        next(begun)
        ended = monotonic()
        self._pass, self._seen, self._full_pass_at = begun, state, started + FULL_PASS_SECONDS
        self._resting_until = ended + min((ended - started) * REST_FACTOR, LONGEST_REST)
        return True
