"""A real Prometheus scrapes `steadybeat web`, as the chart's ServiceMonitor would have it do."""

import re
import shutil
import subprocess

import requests
import yaml

from steadybeat.access import tokens
from steadybeat.access.roles import Role
from steadybeat.ledger import nodes
from steadybeat.ledger.models import Node, NodeKind, Status
from tests.deployment.fronts import Prometheus, start_web
from tests.deployment.rendering import alert_rules
from tests.support import engine
from tests.support.waiting import wait_for

AWKWARD_NAME = 'отчёт "a\\b" {c}'


def test_prometheus_reads_every_metric_that_the_rules_name(cluster):
    rules = alert_rules()
    engine.define(AWKWARD_NAME)
    for status in (Status.SUCCEEDED, Status.SUCCEEDED, Status.FAILED):
        engine.execute(engine.run_now(AWKWARD_NAME), status)
    token = tokens.create("prometheus", Role.METRICS, actor="test")
    # A pod is scraped by its address, without TLS and without the public address's path.
    target = f"127.0.0.1:{start_web(cluster, STEADYBEAT_CONSOLE_URL='https://ops.example.com/jobs')}"

    def scrape(service, secret):
        static = {"targets": [target], "labels": {"namespace": "jobs", "service": service}}
        return {"job_name": service, "authorization": {"credentials": secret}, "static_configs": [static]}

    beat = Node(role=NodeKind.BEAT, name="beat", queue_depths={"default": 7})
    with Prometheus([scrape("steadybeat-web", token), scrape("stranger", "sbt_wrong")], rules) as prometheus:

        def has_scraped():
            nodes.report_alive(beat)
            return prometheus.values("steadybeat_queue_depth") and prometheus.values('up{job="stranger"}')

        wait_for(has_scraped, interval=0.5)
        errors = {each["scrapePool"]: each["lastError"] for each in prometheus.ask("targets")["activeTargets"]}
        assert "401" in errors["stranger"]
        assert prometheus.values('steadybeat_runs_total{status="succeeded"}') == [2]
        assert prometheus.values('steadybeat_run_lateness_seconds_bucket{le="+Inf"}') == [3]
        assert prometheus.ask("label/job_name/values") == [AWKWARD_NAME]
        assert set(re.findall(r"steadybeat_\w+", yaml.dump(rules))) <= set(prometheus.ask("label/__name__/values"))
        wait_for(lambda: prometheus.values('ALERTS{alertname="SteadybeatNoWorker"}'), interval=0.5)
        assert {rule["health"] for group in prometheus.ask("rules")["groups"] for rule in group["rules"]} == {"ok"}

    text = requests.get(f"http://{target}/metrics", headers={"Authorization": f"Bearer {token}"}, timeout=30).content
    linted = subprocess.run([shutil.which("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert linted.returncode == 0, linted.stderr.decode()
