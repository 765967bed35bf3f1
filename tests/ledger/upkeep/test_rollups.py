from datetime import timedelta

import pytest

from steadybeat import enqueue_many
from steadybeat.ledger.models import Run
from steadybeat.ledger.upkeep import rollups
from tests.support import engine


@pytest.mark.every_database
def test_lateness_falls_in_its_bucket_to_the_microsecond(clock):
    microseconds = [-5, 50_000, 50_001, 3_600_000_000, 3_600_000_001, None]
    engine.define(overlap="allow")
    enqueue_many("job", [{}] * len(microseconds))
    for run, late in zip(engine.drain(), microseconds, strict=True):
        Run.objects.filter(pk=run.pk).update(started_at=late and clock.now + timedelta(microseconds=late))
    totals = rollups.totals()
    assert totals.lateness == {"0.05": 2, "0.1": 1, "3600": 1, "inf": 1}
    assert totals.lateness_microseconds == 7_200_100_002
    assert totals.hours == {clock.now.isoformat(): {"succeeded": 6}}
