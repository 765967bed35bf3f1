"""Which steps run, when, and what becomes of their workflow."""

import pytest

from steadybeat.executors.outcome import Status
from steadybeat.ledger import operations, queries
from steadybeat.ledger.models import EVERYTHING
from steadybeat.ledger.upkeep import reaping
from tests.support import engine
from tests.support.engine import claim, execute, report, run_now, step_statuses, steps

pytestmark = pytest.mark.every_database

CLOSE = {
    "load": {},
    "post": {"after": "load"},
    "warn": {"after": "post", "run_if": "failed"},
    "publish": {"after": "post"},
    "unlock": {"after": "publish", "run_if": "always"},
}


def define(graph, **policies):
    specs = {name: {"executor": "noop"} | step for name, step in graph.items()}
    return engine.define(executor=None, steps=specs, **policies)


def start(graph, **policies):
    define(graph, **policies)
    return engine.start_workflow(run_now())


def finish(workflow, *names, status=Status.SUCCEEDED, **outcome):
    for name in names:
        execute(steps(workflow)[name], status, **outcome)
    workflow.refresh_from_db()


def test_a_join_starts_once_all_its_parents_have_ended(db):
    run = start({"a": {}, "b": {}, "join": {"after": ["a", "b"]}})
    finish(run, "a")
    assert step_statuses(run) == {"a": "succeeded", "b": "queued"}
    finish(run, "b", "join", output=7)
    assert (run.status, run.output, engine.job().unfinished) == ("succeeded", {"join": 7}, 0)
    assert [job.name for job in queries.jobs(EVERYTHING)] == ["job"]


def test_a_clean_up_that_succeeds_leaves_the_workflow_failed(db):
    run = start(CLOSE)
    finish(run, "load")
    finish(run, "post", status=Status.FAILED, reason="no ledger")
    assert steps(run)["publish"].cause == "parent-failed"
    finish(run, "warn", "unlock")
    assert (run.status, run.cause, run.reason) == ("failed", "step-failed", 'the step "post" failed: no ledger')


def test_an_optional_step_may_fail_and_a_handler_is_skipped_without_a_failure(db):
    run = start(CLOSE | {"load": {"optional": True}})
    finish(run, "load", status=Status.FAILED)
    finish(run, "post", "publish", "unlock")
    assert (run.status, steps(run)["warn"].cause) == ("succeeded", "not-needed")


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_a_stop_reaches_every_step_and_only_the_clean_up_runs(clock, how):
    run = start(CLOSE | {"other": {}}, timeout="1h")
    running = claim(steps(run)["load"])
    if how == "cancel":
        operations.cancel(run.id, actor="test")
    else:
        clock.advance(hours=1)
        reaping.reap()
    assert (steps(run)["other"].status, bool(steps(run)["load"].cancel_at)) == ("cancelled", True)
    report(running, Status.CANCELLED)
    assert [name for name, status in step_statuses(run).items() if status == "skipped"] == ["post", "warn", "publish"]
    finish(run, "unlock")
    assert (run.status, run.cause) == (("cancelled", "operator") if how == "cancel" else ("failed", "timeout"))


def test_an_edit_leaves_a_running_graph_alone(db):
    run = start({"a": {}, "b": {"after": "a", "settings": {"n": 1}}})
    define({"a": {}, "b": {"after": "a", "settings": {"n": 2}}, "c": {"after": "b"}})
    finish(run, "a")
    assert claim(steps(run)["b"]).job.settings == {"n": 1}


def test_a_retry_of_the_workflow_repeats_no_success_and_keeps_the_keys(clock):
    first = start({"a": {}, "b": {"after": "a", "retry": {"attempts": 2, "delay": "0s"}}}, retry={"attempts": 2})
    finish(first, "a")
    finish(first, "b", "b", status=Status.FAILED)
    second = engine.start_workflow(engine.runs()[1])
    before, after = steps(first), steps(second)
    assert (after["a"], after["b"].attempt) == (before["a"], 3)
    assert before["a"].workflow_key != before["b"].workflow_key == after["b"].workflow_key
    assert after["b"].requested_at == first.requested_at
    finish(second, "b")
    assert second.status == "succeeded"
