"""Health checks, metrics, and the roll-up behind them."""

import math
import re
import uuid

import pytest
from django.db import OperationalError, connection
from django.db.models import F
from django.test import Client, override_settings
from prometheus_client.parser import text_string_to_metric_families

from steadybeat.console.api.urls import urlpatterns as api_patterns
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.models import EVERYTHING, Node, Run, Status
from steadybeat.ledger.models.rollup import Rollup
from steadybeat.ledger.upkeep import pruning, rollups
from tests.support import engine
from tests.support.api import Api, as_a_host
from tests.support.clock import at
from tests.support.engine import define
from tests.support.waiting import wait_for


@pytest.fixture
def scrape(clock):
    def scrape():
        response = viewer.client.get("/ops/jobs/metrics")
        samples = (s for family in text_string_to_metric_families(response.text) for s in family.samples)
        return {":".join([s.name.removeprefix("steadybeat_"), *s.labels.values()]): s.value for s in samples}

    with as_a_host():
        viewer = Api("viewer")
        yield scrape


def test_the_metrics_role_reads_them_and_nothing_else(db):
    with as_a_host():
        client = Api("metrics").client
        assert "steadybeat_open_incidents" in client.get("/ops/jobs/metrics").text
        assert client.get("/ops/jobs/").status_code == 302
        for route in (pattern.pattern for pattern in api_patterns[:-1]):
            path = "/ops/jobs/api/v1/" + re.sub("<.*?>", "1", re.sub("<uuid:.*?>", str(uuid.uuid4()), str(route)))
            statuses = {
                client.generic(method, path).status_code for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
            }
            assert statuses - {405} == {403}, path


def finish(clock, count, status=Status.SUCCEEDED, late=0, name="job"):
    for _ in range(count):
        run = operations.run_now(name, actor="test")
        clock.advance(seconds=late)
        engine.execute(run, status)
        clock.advance(seconds=1)


def counters(samples):
    return {name: value for name, value in samples.items() if name.startswith("run")}


def test_health_checks_are_open_and_say_nothing_while_metrics_need_a_token(scrape, monkeypatch):
    def answers():
        responses = [Client().get(f"/ops/jobs/{name}") for name in ("healthz", "readyz")]
        return [(response.status_code, response.text) for response in responses]

    def unreachable():
        raise OperationalError("db.internal refused the connection")

    assert answers() == [(200, "ok\n")] * 2
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert Client().get("/ops/jobs/metrics", headers=headers).status_code == 401
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    monkeypatch.setattr(connection, "ensure_connection", unreachable)
    assert answers() == [(200, "ok\n"), (503, "not ready\n")]


def test_metrics_report_runs_and_the_platform(scrape, clock):
    assert (scrape()["beat_tick_age_seconds"], "broker_up" in scrape()) == (math.inf, False)
    define('a "job"')
    define(alerts={"enabled": True})
    finish(clock, 1, name='a "job"')
    finish(clock, 2, Status.FAILED, late=3)
    nodes.report_alive(beat := Node(role="beat", name="beat"), queue_depths={"default": 7})
    clock.advance(seconds=2)
    expected = {
        "runs_total:succeeded": 1,
        "runs_total:failed": 2,
        "runs_total:lost": 0,
        "run_lateness_seconds_bucket:2.5": 1,
        "run_lateness_seconds_bucket:5.0": 3,
        "run_lateness_seconds_bucket:+Inf": 3,
        "run_lateness_seconds_sum": 6,
        "queue_depth:default": 7,
        "open_incidents": 1,
        'job_last_success_timestamp_seconds:a "job"': at("00:00").timestamp(),
        "beat_tick_age_seconds": 2,
        "live_nodes:beat": 1,
        "live_nodes:worker": 0,
        "broker_up": 1,
    }
    assert {name: scrape()[name] for name in expected} == expected
    nodes.report_alive(beat, broker_down_since=clock.now)
    assert (scrape()["broker_up"], "queue_depth:default" in scrape()) == (0, False)


def test_the_number_of_series_is_bounded(scrape, clock):
    for name in "abc":
        define(name)
        finish(clock, 1, name=name)
    nodes.report_alive(Node(role="beat", name="beat"), queue_depths={f"q{depth}": depth for depth in range(150)})
    with override_settings(STEADYBEAT_METRICS_JOB_LIMIT=2):
        samples = scrape()
    assert [name[-1] for name in samples if name.startswith("job_last_success")] == ["a", "b"]
    assert sorted(value for name, value in samples.items() if name.startswith("queue_depth")) == [*range(50, 150)]
    assert (samples["job_series_truncated"], scrape()["job_series_truncated"]) == (1, 0)


@pytest.mark.every_database
def test_counts_stay_exact_when_pruning_is_ahead_after_an_outage(scrape, clock, monkeypatch):
    monkeypatch.setattr(rollups, "BATCH", 4)
    define(keep_runs=0)
    define("deleted")
    finish(clock, 14, late=1)
    clock.set("01:00")
    finish(clock, 3, Status.FAILED)
    finish(clock, 2, name="deleted")
    operations.delete("deleted", actor="test")
    hours = [(at("00:00"), {"succeeded": 14}), (at("01:00"), {"failed": 3, "succeeded": 2})]
    before = counters(scrape())
    for _ in range(8):
        pruning.prune()
        assert counters(scrape()) == before
        assert rollups.outcomes_by_hour(EVERYTHING, at("01:30"), 2) == hours
        clock.advance(minutes=5)
    assert (before["runs_total:succeeded"], Run.objects.count()) == (16, 10)


def test_a_beat_folds_runs_that_nothing_prunes(cluster):
    define()
    engine.execute(operations.run_now("job", actor="test"))
    Run.objects.update(due_at=F("due_at") - rollups.COMMIT_MARGIN)
    cluster.start_beat()
    wait_for(lambda: [rollup.outcomes for rollup in Rollup.objects.all()] == [{"succeeded": 1}])


@pytest.mark.parametrize("act", [rollups.advance, rollups.totals])
def test_another_beat_may_fold_and_prune_in_the_middle_of_a_fold_or_a_read(clock, monkeypatch, act):
    define(keep_runs=0)
    finish(clock, 15)
    clock.advance(minutes=5)
    stored = rollups._stored

    def overtaken():
        rollup = stored()
        monkeypatch.setattr(rollups, "_stored", stored)
        pruning.prune()
        return rollup

    monkeypatch.setattr(rollups, "_stored", overtaken)
    read = act()
    assert (Run.objects.count(), rollups.totals().outcomes) == (10, {"succeeded": 15})
    assert act is rollups.advance or read.outcomes == {"succeeded": 15}
