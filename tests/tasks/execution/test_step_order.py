"""A worker and the testing kit take a run through the same steps, with the same result."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest

from steadybeat import Executor
from steadybeat.executors.contract import Hooks
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.registry import registry
from steadybeat.executors.runtime import in_process
from steadybeat.ledger import queries
from steadybeat.ledger.models import Origin
from tests.support import engine
from tests.support.inline_worker import work, worker  # noqa: F401


class Steps(Executor):
    type = "steps"

    def do_execute(self, run):
        run.note("body")
        case = run.settings["case"]
        if case.startswith("maps"):
            run.map("page", {"maps nothing": [], "maps a bad item": [0]}.get(case, [1]))
        if case == "maps, then fails":
            raise OSError("failed after mapping")
        if case == "maps from a failing iterable":
            with suppress(ZeroDivisionError):
                run.map("page", (run.map("page", [2]) / divisor for divisor in (1, 0)))
        return "output"

    def page(self, run, item):
        run.note("part")
        return 1 / item

    def reduce(self, run, results):
        run.note("reduce")
        if run.settings["case"] == "maps, and indexes the results":
            return results[0]
        return [result.output for result in results]


def allows(run):
    run.note("predicate")
    return run.settings["case"] != "refused"


HOOKS = Hooks([allows], [lambda run: run.note("before")], [lambda run, outcome: run.note(f"after:{outcome.status}")])


def in_a_worker(job, monkeypatch):
    monkeypatch.setitem(registry.hooks, "job", HOOKS)
    engine.define(origin=Origin.CODE, **job)
    engine.run_now()
    work()
    [run] = engine.runs()
    return run


@pytest.mark.parametrize(
    ("case", "policy", "steps"),
    [
        ("plain", {}, "predicate before body after:succeeded"),
        ("refused", {}, "predicate"),
        ("refused", {"shards": 2}, "predicate"),
        ("plain", {"shards": 2}, "predicate before body body reduce after:succeeded"),
        ("maps", {"shards": 1}, "predicate before body part reduce after:succeeded"),
        ("maps", {}, "predicate before body part reduce after:succeeded"),
        ("maps nothing", {}, "predicate before body reduce after:succeeded"),
        ("maps a bad item", {}, "predicate before body part reduce after:failed"),
        ("maps, then fails", {}, "predicate before body after:failed"),
        ("maps from a failing iterable", {}, "predicate before body part reduce after:succeeded"),
        ("maps, and indexes the results", {}, "predicate before body part reduce after:failed"),
    ],
)
@pytest.mark.usefixtures("worker")
def test_the_worker_and_the_testing_kit_agree(db, monkeypatch, case, policy, steps):
    job = {"name": "job", "schedule": "manual", "executor": "steps", "settings": {"case": case}, **policy}
    monkeypatch.setitem(registry.executors, "steps", Steps)
    kit = next(in_process.attempts(Steps, parse_job(job), HOOKS, datetime.now(UTC)))
    run = in_a_worker(job, monkeypatch)

    assert [line.text for line in queries.log_of(run)] == kit.notes == steps.split()
    reason = run.reason.partition(". Failed items: ")[0]  # The kit's reason ends at the count.
    assert (run.status, run.output, reason, run.levels or []) == (kit.status, kit.output, kit.reason, kit.levels)
