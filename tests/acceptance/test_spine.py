"""Beat to broker to worker to history, with real processes on every stack."""

from datetime import timedelta
from itertools import pairwise

import pytest

from steadybeat.ledger import queries
from tests.support import engine

pytestmark = pytest.mark.stacks("embedded", "redis", "rabbitmq", "mariadb")


def test_second_delay_jobs_cycle_after_success_and_failure(cluster):
    engine.define("good", "delay 0.3s", "probe", settings={"seconds": 0.1})
    engine.define("bad", "delay 0.3s", "probe", settings={"fail": True})
    cluster.start()

    good = cluster.wait_for_runs("good", 4, status="succeeded")
    bad = cluster.wait_for_runs("bad", 4, status="failed")

    for earlier, later in [*pairwise(good), *pairwise(bad)]:
        assert later.scheduled_for == earlier.finished_at + timedelta(seconds=0.3)
        assert later.started_at >= later.scheduled_for
    for end, start in zip(
        cluster.witnessed("end", job="good"), cluster.witnessed("start", job="good")[1:], strict=False
    ):
        assert start["at"] - end["at"] >= 0.3
    assert good[0].output == {"attempt": 1}
    assert [line.text for line in queries.log_of(good[0])] == ["started"]
    assert bad[0].reason == "RuntimeError: the probe was told to fail"
    assert "in do_execute" in bad[0].error
