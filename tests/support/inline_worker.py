"""The worker's code on a real ledger, without its broker, threads and process isolation."""

from contextlib import nullcontext

import pytest

from steadybeat.executors.builtin.workflow import Workflow
from steadybeat.executors.registry import registry
from steadybeat.ledger.models import Part, Run
from steadybeat.ledger.models.run import CLAIMABLE
from steadybeat.ledger.runs import parts
from steadybeat.tasks.execution import executor_run, follow_on, ledger_calls, run_monitor
from steadybeat.tasks.execution.isolation import scope
from tests.support import engine


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setitem(registry.executors, Workflow.type, Workflow)
    monkeypatch.setattr(follow_on, "send", lambda app, outgoing: None)
    monkeypatch.setattr(ledger_calls, "call", lambda operation, purpose: operation())
    monkeypatch.setattr(scope, "call_isolated", lambda active, body: body())
    monkeypatch.setattr(run_monitor, "monitoring", nullcontext)
    monkeypatch.setattr("signal.signal", lambda *_: None)


def work(limit=1000):
    """Execute the runs and parts that have a message, oldest first."""
    for _ in range(limit):
        if part := Part.objects.filter(stage__in=CLAIMABLE).order_by("id").first():
            claim = parts.claim_part(part.id, engine.claimant())
        elif run := Run.objects.filter(stage__in=CLAIMABLE).order_by("id").first():
            claim = engine.claim(run)
        else:
            return
        executor_run.execute_and_record(None, claim, lambda: None)
