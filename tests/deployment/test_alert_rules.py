"""The chart's rules under promtool, on what `/metrics` really answers in each state of the ledger."""

import re
import shutil
import subprocess
from collections import defaultdict

import pytest
import yaml

from steadybeat import enqueue
from steadybeat.access import tokens
from steadybeat.access.roles import Role
from steadybeat.ledger import nodes
from steadybeat.ledger.holds import holding
from steadybeat.ledger.models import Node, NodeKind, Status
from steadybeat.ledger.upkeep import rollups
from tests.deployment.rendering import alert_rules
from tests.support import engine, servers
from tests.support.console import client_for

_SAMPLE = re.compile(r"^(\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
_EVER_FIRED = 'group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[1d]))'


def promtool(*arguments):
    program = shutil.which("promtool") or servers.missing("promtool")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "rules.yaml"
    path.write_text(yaml.dump(alert_rules()))
    return path


class Installation:
    """A beat, a worker and a job, scraped once a minute on two web pods."""

    def __init__(self, clock):
        self.clock, self.minutes, self.series = clock, 0, defaultdict(dict)
        self.beat = Node(role=NodeKind.BEAT, name="beat", queue_depths={"default": 0})
        self.worker = Node(role=NodeKind.WORKER, name="worker", queues=["default"], executors=["noop"], concurrency=4)
        self.alive = [self.beat, self.worker]
        self.client = client_for(headers={"Authorization": f"Bearer {tokens.create('p', Role.METRICS, actor='test')}"})
        engine.define(overlap="allow")
        self.stay(5)

    def stay(self, minutes):
        """The state at the end stands for all these minutes."""
        self.clock.advance(minutes=minutes)
        for node in self.alive:
            nodes.report_alive(node)
        for name, labels, value in _SAMPLE.findall(self.client.get("/metrics").content.decode()):
            self.series[name, labels] |= dict.fromkeys(range(self.minutes, self.minutes + minutes), value)
        self.minutes += minutes

    def as_test(self, alerts):
        series = [
            {
                "series": f'{name}{{namespace="jobs", service="steadybeat-web", pod="{pod}", {labels}}}',
                "values": " ".join(values.get(minute, "stale") for minute in range(self.minutes)),
            }
            for (name, labels), values in self.series.items()
            for pod in "ab"
        ]
        expected = [{"labels": f'{{alertname="Steadybeat{name}"}}', "value": 1} for name in alerts]
        check = {"expr": _EVER_FIRED, "eval_time": f"{self.minutes - 1}m", "exp_samples": expected}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}


def all_is_well(site):
    for _ in range(14):
        engine.execute(engine.run_now())
        site.stay(5)


def a_short_restart(site):
    site.alive = [site.beat]
    site.stay(2)
    site.alive.append(site.worker)
    site.stay(10)


def a_hold_and_its_release(site):
    engine.define("hourly", "@hourly")
    holding.hold(actor="test")
    manual = engine.run_now()
    for _ in range(12):
        enqueue("job")
    site.stay(120)
    holding.release(actor="test")
    assert manual.id in [run.id for run in engine.tick_and_execute()]
    for claim in engine.pull(12):
        engine.report(claim)
        site.stay(2)
    assert engine.statuses() == [Status.SUCCEEDED] * 13


def a_revoked_token(site):
    tokens.revoke("p", actor="test")
    site.stay(7)


def a_dead_beat(site):
    site.alive = [site.worker]
    site.stay(4)


def no_beat_on_record(site):
    Node.objects.filter(role=NodeKind.BEAT).delete()
    a_dead_beat(site)


def a_dead_worker(site):
    site.alive = [site.beat]
    site.stay(4)


def a_stopping_worker(site):
    nodes.report_stopping(site.worker)
    site.stay(4)


def a_broker_outage(site):
    nodes.report_alive(site.beat, broker_down_since=site.clock.now)
    site.stay(4)


def late_runs(site):
    for _ in range(8):
        run = engine.run_now()
        site.stay(2)
        engine.execute(run)


def a_backlog(site):
    nodes.report_alive(site.beat, queue_depths={"default": 1001})
    site.stay(17)


def a_backlog_that_only_two_pods_together_would_exceed(site):
    nodes.report_alive(site.beat, queue_depths={"default": 1000})
    site.stay(17)


def a_lost_run(site):
    engine.execute(engine.run_now(), Status.LOST)
    site.stay(2)


def a_failing_job(site):
    engine.execute(engine.run_now(), Status.FAILED)
    site.stay(62)


ALERTS = {
    all_is_well: [],
    a_short_restart: [],
    a_hold_and_its_release: [],
    a_revoked_token: ["MetricsMissing"],
    a_dead_beat: ["BeatStalled"],
    no_beat_on_record: ["BeatStalled"],
    a_dead_worker: ["NoWorker"],
    a_stopping_worker: ["NoWorker"],
    a_broker_outage: ["BrokerDown"],
    late_runs: ["RunsLate"],
    a_backlog: ["QueueBacklog"],
    a_backlog_that_only_two_pods_together_would_exceed: [],
    a_lost_run: ["RunsLost"],
    a_failing_job: ["IncidentsOpen"],
}


@pytest.mark.parametrize("happen", ALERTS)
def test_exactly_the_right_alerts_fire(happen, rules, clock, tmp_path):
    happen(site := Installation(clock))
    (path := tmp_path / "test.yaml").write_text(
        yaml.dump({"rule_files": [str(rules)], "tests": [site.as_test(ALERTS[happen])]})
    )
    promtool("test", "rules", path)


@pytest.mark.every_database
def test_lateness_counts_from_the_end_of_a_hold(clock):
    engine.define(overlap="allow")
    holding.hold(actor="test")
    enqueue("job")
    clock.advance(hours=1)
    holding.release(actor="test")
    clock.advance(seconds=7)
    assert len(engine.drain()) == 1
    assert rollups.totals().lateness_microseconds == 7_000_000


def test_the_rules_are_valid_and_each_has_a_case(rules):
    promtool("check", "rules", "--lint-fatal", rules)
    tried = {name for names in ALERTS.values() for name in names}
    assert set(re.findall(r"alert: Steadybeat(\w+)", rules.read_text())) == tried
