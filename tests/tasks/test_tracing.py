"""OpenTelemetry spans, from a real caller and worker."""

import json
import subprocess
import sys
from types import ModuleType

from steadybeat.tasks import tracing
from tests.support.waiting import wait_for

TRACED = """
import os
import steadybeat
from celery import shared_task
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

spans = open(os.environ["TEST_FOLDER"] + "/spans", "a")
provider = TracerProvider()
exporter = ConsoleSpanExporter(out=spans, formatter=lambda span: span.to_json(indent=None) + "\\n")
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("shop")

def work(name):
    with tracer.start_as_current_span("in " + name):
        pass

class Flaky(steadybeat.Executor):
    type = "flaky"

    def do_execute(self, run):
        work(run.job_name)
        assert run.attempt > 1, run.settings["password"]

class Shared(steadybeat.Executor):
    type = "shared"

    async def do_execute(self, run):
        work(run.job_name)

@shared_task(name="plain")
def plain():
    work("plain")
"""
CALLER = """
import steadybeat, traced
retry = {"attempts": 2, "delay": 0}
settings = {"password": "${secret:PW}"}
steadybeat.save_job(name="flaky", executor="flaky", schedule="manual", retry=retry, settings=settings)
steadybeat.save_job(name="shared", executor="shared", schedule="manual", overlap="allow", per_process=10)
with traced.tracer.start_as_current_span("request"):
    for target in ("flaky", "shared", "shared", traced.plain):
        steadybeat.enqueue(target)
"""


def test_each_attempt_is_a_span_that_links_to_its_caller(cluster):
    def spans():
        found = [json.loads(line) for line in (cluster.folder / "spans").read_text().splitlines()]
        return len(found) == 11 and found

    (cluster.folder / "traced.py").write_text(TRACED)
    cluster.env |= {"STEADYBEAT_MODULES": "traced", "STEADYBEAT_SECRET_PW": "correct-horse"}
    subprocess.run([sys.executable, "-c", CALLER], env=cluster.env, check=True)
    cluster.start(concurrency=1)
    request, *others = wait_for(spans)

    attempts = {span["context"]["span_id"]: span for span in others if span["kind"] == "SpanKind.CONSUMER"}
    assert sorted((span["name"], span["attributes"]["steadybeat.status"]) for span in attempts.values()) == [
        ("flaky", "failed"),
        ("flaky", "succeeded"),
        ("plain", "succeeded"),
        ("shared", "succeeded"),
        ("shared", "succeeded"),
    ]
    for span in attempts.values():
        assert [link["context"]["span_id"] for link in span["links"]] == [request["context"]["span_id"]]
    children = [span for span in others if span["parent_id"]]
    assert sorted(span["parent_id"] for span in children) == sorted(attempts)
    [failure] = [span["status"] for span in others if span["status"]["status_code"] == "ERROR"]
    assert failure["description"] == "AssertionError: ********"


def test_a_caller_has_no_span_while_another_thread_is_still_importing_opentelemetry(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.trace", ModuleType("opentelemetry.trace"))
    assert tracing.current_parent() is None
