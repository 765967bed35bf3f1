"""`start_workflow`, and through it what job code sees of a workflow."""

import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from steadybeat import Executor, Scheduler
from steadybeat.errors import DeadlockError, InvalidJobError, NotFoundError
from steadybeat.testing import run_executor, start_workflow
from tests.projects import flows

SEED = {"executor": "gives", "settings": {"value": 7}}


def executor(name, body, **methods):
    return type(name, (Executor,), {"type": name, "do_execute": lambda self, run: body(run), **methods})


def fail(run):
    raise ConnectionError("no ledger")


@pytest.fixture
def start(tmp_path):
    def start(steps, *executors, job=None, **options):
        jobs = [{"name": "flow", "schedule": "0 18 * * *", "steps": steps} | (job or {})]
        (path := tmp_path / "jobs.yaml").write_text(yaml.safe_dump({"jobs": jobs}, sort_keys=False))
        return start_workflow(path, "flow", executors=[flows, executor("fails", fail), *executors], **options)

    return start


def test_a_step_sees_the_ancestors_that_succeeded_and_the_workflows_time(start):
    steps = {
        "seed": SEED,
        "aside": SEED,
        "broken": {"executor": "fails", "after": "seed"},
        "skipped": SEED | {"after": "broken"},
        "last": {"executor": "reads", "after": "skipped", "run_if": "always"},
    }
    with start(steps, scheduled_for="2026-12-31 18:00") as flow:
        assert flow.steps["last"].output == {"outputs": {"seed": 7}, "for": "2026-12-31T18:00:00Z"}
        assert isinstance(flow.steps["broken"].exception, ConnectionError)
        assert flow.result.status == "failed"


def test_a_missing_output_says_why(start):
    def ask(run):
        for name in ("broken", "aside", "sed", 3):
            with pytest.raises(KeyError) as raised:
                run.outputs[name]
            assert name not in run.outputs
            run.note(raised.value.args[0])
        with pytest.raises(TypeError):
            run.outputs["seed"] = 1

    steps = {
        "seed": SEED,
        "aside": SEED,
        "broken": {"executor": "fails", "optional": True},
        "asks": {"executor": "asks", "after": ["seed", "broken"]},
    }
    with start(steps, executor("asks", ask)) as flow:
        assert flow.result.status == "succeeded"
        assert flow.steps["asks"].notes == [
            'the step "broken" has no output, since its status is failed; run.outputs.get allows for that',
            'the step "asks" does not come after "aside"; add that to its after',
            'no step "sed" comes before "asks"; did you mean "seed"?',
            "run.outputs takes the name of a step, not int",
        ]


def test_an_output_that_cannot_be_stored_whole_fails_its_step(start):
    mapped = executor(
        "mapped",
        lambda run: run.map("part", [1, 2]),
        part=lambda *_: "x" * 200_000,
        reduce=lambda self, run, results: [result.output for result in results],
    )
    steps = {
        "large": {"executor": "gives", "settings": {"huge": True}},
        "reduced": {"executor": "mapped"},
        "plain": {"executor": "celery:flows.huge"},
        "command": {"executor": "command", "settings": {"shell": 'printf \'"%0300000d"\' 0 > "$JOB_RESULT_FILE"'}},
        "object": {"executor": "object"},
    }
    with start(steps, mapped, executor("object", lambda run: {"file": object()})) as flow:
        *large, odd = flow.steps.values()
    assert all(step.status == "failed" and "over the limit of 256 KB" in step.reason for step in large)
    assert odd.reason == "the step's output holds an object of the type object, which cannot be stored as JSON"


def test_a_command_reads_outputs_from_a_private_file_and_gives_its_own(start):
    script = 'ls -ld "${JOB_OUTPUTS_FILE%/*}"; echo "$JOB_OUTPUTS_FILE"; cat "$JOB_OUTPUTS_FILE" > "$JOB_RESULT_FILE"'
    steps = {
        "seed": SEED,
        "copy": {"executor": "command", "settings": {"shell": script}, "after": "seed"},
        "last": {"executor": "reads", "after": "copy"},
        "garbled": {"executor": "command", "settings": {"shell": 'echo done > "$JOB_RESULT_FILE"'}},
    }
    with start(steps) as flow:
        assert flow.steps["last"].output["outputs"] == {"seed": 7, "copy": {"seed": 7}}
        assert flow.steps["garbled"].reason.startswith("JOB_RESULT_FILE does not hold one JSON value")
        listing, path = flow.steps["copy"].notes
    assert listing.startswith("drwx------")
    assert not Path(path).parent.exists()


def test_the_steps_of_a_follower_get_its_jobs_output(start):
    steps = {"first": {"executor": "reads"}}
    with start(steps, job={"schedule": "after feed"}, outputs={"feed": [1]}) as flow:
        assert flow.result.output["first"]["outputs"] == {"feed": [1]}


def test_parts_and_plain_tasks_have_outputs_and_checkpoints(start):
    steps = {
        "seed": SEED,
        "mapped": {"executor": "multiplies", "after": "seed", "parts": {"retry": {"attempts": 2, "delay": "1h"}}},
        "plain": {"executor": "celery:flows.retrying", "after": "seed"},
        "everywhere": SEED | {"broadcast": True},
    }
    with start(steps) as flow:
        assert (flow.result.output["mapped"], flow.result.output["plain"]) == (28, [7, True, 2])
        assert [part.output for part in flow.steps["everywhere"].parts] == [7]


def test_the_test_answers_waits_and_a_stuck_workflow_says_on_what(start):
    answers = iter([None, None, "found"])
    steps = {
        "feed": {"wait_for": {"job": "bank-feed"}, "timeout": "1h"},
        "file": {"wait_for": {"event": "file"}, "timeout": "1h"},
        "nap": {"sleep": "3d"},
        "look": {"executor": "looks", "poll": "1h", "timeout": "1d", "after": "nap"},
        "signoff": {"approval": "finance", "after": ["feed", "file", "look"], "timeout": "8h"},
        "last": {"executor": "reads", "after": "signoff"},
    }
    with start(steps, executor("looks", lambda run: next(answers))) as flow:
        with pytest.raises(DeadlockError, match='the step "file" is waiting for the event "file"'):
            flow.result  # noqa: B018
        flow.send_event("file", "a.csv")
        flow.succeed_job("bank-feed", 12)
        assert (flow.status, list(flow.waiting), flow.steps["last"].status) == ("running", ["signoff"], "queued")
        flow.advance("8h")
        assert flow.steps["signoff"].reason.startswith("timed out after 8h")
        flow.again()
        flow.refuse("signoff", by="ann")
        assert "refused by ann" in flow.result.reason
        flow.again()
        flow.approve("signoff")
        outputs = flow.result.output["last"]["outputs"]
        assert [outputs[name] for name in ("feed", "file", "look")] == [12, "a.csv", "found"]


def test_a_schedulers_hooks_see_outputs_and_again_repeats_no_checkpoint():
    seen = []
    charges = []

    def charge(run):
        return run.checkpoint("charge", lambda: charges.append(1) or len(charges)), run.last_success_at

    class Shop(Scheduler):
        name = "shop"

        def configure(self):
            flow = self.workflow("order").manual()
            paid = flow.step("charge").call(charge)
            ship = flow.step("ship").call(lambda: 1).after(paid).when(lambda run: run.outputs["charge"][0] == 1)
            ship.on_success(lambda run: seen.append(dict(run.outputs)) or object())

    with start_workflow(Shop, "order") as flow:
        assert (seen, flow.steps["ship"].notes) == ([{"charge": [1, None]}], [])
        flow.again(everything=True)
        charged, last_success = flow.steps["charge"].output
        assert (charged, flow.steps["charge"].attempt, flow.steps["ship"].status) == (1, 2, "succeeded")
        assert datetime.fromisoformat(last_success) <= datetime.now(UTC)


def test_mistakes_in_the_test_are_named(start, tmp_path):
    with pytest.raises(InvalidJobError, match='no executor "givs"'), start({"a": {"executor": "givs"}}):
        pass
    with pytest.raises(ValueError, match='outputs has "feed"'), start({"a": SEED}, outputs={"feed": 1}):
        pass
    with pytest.raises(NotFoundError, match='did you mean "flow"'):
        start_workflow(os.fspath(tmp_path / "jobs.yaml"), "flo", executors=[flows]).__enter__()
    with start({"a": SEED}) as flow:
        pass
    with pytest.raises(RuntimeError, match="inside its"):
        flow.again()


def test_one_steps_executor_can_be_given_outputs():
    result = run_executor(flows.Multiplies, outputs={"seed": 1}, parts={"retry": {"attempts": 2}})
    assert result.output == 4
    assert 'the test gave no output "seed"' in run_executor(flows.Multiplies, outputs={}).reason


def test_a_cancel_leaves_the_clean_up_and_a_plain_task_may_poll_or_replace_itself(start):
    steps = {
        "seed": SEED,
        "replacing": {"executor": "celery:flows.replacing", "after": "seed"},
        "polls": {"executor": "celery:flows.adds", "settings": {"args": [-7]}, "after": "seed"}
        | {"poll": "1h", "timeout": "1d"},
        "signoff": {"approval": "finance", "timeout": "8h"},
        "unlock": {"executor": "reads", "after": ["signoff", "replacing", "polls"], "run_if": "always"},
    }
    with start(steps) as flow:
        assert flow.waiting["polls"].startswith("polling every 1h")
        flow.cancel()
        assert (flow.status, flow.steps["unlock"].output["outputs"]) == ("cancelled", {"seed": 7, "replacing": 107})
