"""A worker's pool processes are forked in a safe state, and are replaced if they hang."""

import pytest

from steadybeat.ledger import operations
from tests.projects import hazards
from tests.support import engine
from tests.support.waiting import wait_for


@pytest.mark.stacks("embedded", "redis")
def test_a_process_is_not_forked_while_a_duty_holds_a_lock(cluster):
    cluster.load(hazards)
    engine.define(executor="locking", overlap="allow")
    for _ in range(4):
        operations.run_now("job", actor="test")
    cluster.start_beat(wait=False)
    cluster.start_worker("--max-tasks-per-child", "1", env={"HAZARD": "lock"})
    assert len({run.pid for run in cluster.wait_for_runs(count=4, status="succeeded")}) == 4


@pytest.mark.stacks("redis")
def test_a_process_that_hangs_before_its_run_starts_is_replaced_and_one_at_work_is_not(cluster):
    cluster.load(hazards)
    engine.define(executor="probe", settings={"gate": "ending"}, overlap="allow")
    runs = [operations.run_now("job", actor="test") for _ in range(2)]
    cluster.start_beat(wait=False)
    cluster.start_worker(env={"HAZARD": "hang"})
    wait_for(lambda: len(cluster.witnessed()) == 2)
    cluster.open_gate("ending")
    assert [cluster.wait_for_end(run).status for run in runs] == ["succeeded", "succeeded"]
    assert cluster.logs().count("held a task without starting it") == 1


DEAF_WORKER = """
from celery.signals import task_received
from steadybeat.celery import app

@task_received.connect(weak=False)
def stop_listening(sender, **_):
    for descriptor in sender.pool._pool._fileno_to_outq:
        sender.hub.remove(descriptor)
"""


def test_a_process_whose_results_the_worker_no_longer_watches_is_watched_again(cluster):
    (cluster.folder / "deaf.py").write_text(DEAF_WORKER)
    engine.define(schedule="delay 0s")
    cluster.start_beat(wait=False)
    cluster.start_worker(concurrency=1, app="deaf")
    assert cluster.wait_for_runs(count=3, status="succeeded")
