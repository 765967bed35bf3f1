"""Limits with real workers, held against what the bodies witnessed."""

from datetime import timedelta
from itertools import accumulate

import pytest

import steadybeat
from steadybeat.ledger.models import Place
from tests.support.engine import define, runs, statuses
from tests.support.waiting import wait_for

TASKS = """
import time
from celery import shared_task
from tests.support.executors import witness

@shared_task
def bill(shop):
    witness("start", job="plain", run=shop)
    time.sleep(0.03)
    witness("end", job="plain", run=shop)
"""


def most_at_once(cluster, job, among=None):
    events = [
        (each["at"], step, each["run"])
        for event, step in (("start", 1), ("end", -1))
        for each in cluster.witnessed(event, job=job)
    ]
    return max(accumulate(step for _, step, run in sorted(events) if among is None or run in among))


@pytest.mark.stacks("embedded", "redis")
def test_limits_hold_across_workers_and_a_killed_worker_frees_its_place(cluster):
    (cluster.folder / "billing.py").write_text(TASKS)
    cluster.env["STEADYBEAT_MODULES"] += ",billing"
    define("tenants", executor="probe", settings={"seconds": 0.02}, concurrency={"limit": 1, "per": "gate"})
    define("plain", executor="celery:billing.bill", concurrency={"limit": 1, "per": "shop"})
    define("paced", overlap="allow", rate="10/0.5s")
    cluster.start_beat()
    doomed = cluster.start_worker(concurrency=1)
    steadybeat.enqueue("tenants", {"gate": "a"})
    wait_for(cluster.witnessed)
    cluster.start_worker(concurrency=3)

    of_a = {str(steadybeat.enqueue("tenants", {"gate": "a"}).id) for _ in range(10)}
    cluster.open_gate("b")
    of_b = {str(steadybeat.enqueue("tenants", {"gate": "b"}).id) for _ in range(10)}
    cluster.wait_for_runs("tenants", 10, status="succeeded")
    assert not [each for each in cluster.witnessed() if each["run"] in of_a]

    cluster.kill(doomed)
    cluster.open_gate("a")
    steadybeat.enqueue_many("paced", [{}] * 40)
    steadybeat.enqueue_many("plain", [{"kwargs": {"shop": "c"}}] * 6)
    for name, count in (("tenants", 20), ("paced", 40), ("plain", 6)):
        cluster.wait_for_runs(name, count, status="succeeded")
    assert statuses("tenants")[0] == "lost"
    assert [most_at_once(cluster, "tenants", of_a), most_at_once(cluster, "tenants", of_b)] == [1, 1]
    assert most_at_once(cluster, "plain") == 1
    starts = sorted(run.started_at for run in runs("paced"))
    assert min(later - earlier for earlier, later in zip(starts, starts[10:], strict=False)) >= timedelta(seconds=0.5)
    assert not Place.objects.exists()
