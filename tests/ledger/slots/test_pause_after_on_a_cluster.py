"""`pause_after`, and the clean-up after it, with a real beat and worker."""

import pytest

import steadybeat
from tests.support import engine
from tests.support.waiting import wait_for


@pytest.mark.stacks("embedded", "redis")
def test_a_failing_backlog_is_stopped_tried_afresh_and_cancelled(cluster):
    engine.define(executor="probe", settings={"fail": True}, overlap="queue", pause_after=3)
    steadybeat.enqueue_many("job", [{}] * 50)
    cluster.start()
    wait_for(lambda: engine.job().paused)
    cluster.command("resume", "job")
    wait_for(lambda: engine.job().paused)
    assert 'Cancelled 44 waiting runs of "job"' in cluster.command("cancel", "--job", "job").stdout
    assert len(engine.runs(status="failed")) == 6

    engine.define(executor="probe", overlap="queue", pause_after=3)
    assert "Queued 6 runs" in cluster.command("again", "--status", "failed", "--even-if-changed", "--yes").stdout
    delayed = steadybeat.enqueue("job", delay="3d")
    cluster.command("resume", "job")
    cluster.command("retry", str(delayed.id))
    cluster.wait_for_runs("job", 7, status="succeeded")
