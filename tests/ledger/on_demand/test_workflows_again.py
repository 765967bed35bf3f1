"""Running a workflow again, marking its steps, and what pruning keeps for that."""

import pytest

import steadybeat
from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.ledger import operations, queries
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.models import Change, Job, LogLine, PartSweep, Run, Stage, Step
from steadybeat.ledger.on_demand import marks
from steadybeat.ledger.runs import finishing, logs
from steadybeat.ledger.slots import backfills
from steadybeat.ledger.upkeep import pruning, reaping, sweeps
from steadybeat.ledger.workflows import approvals, graph, starting
from tests.support import api, engine
from tests.support.commands import steadybeat as command
from tests.support.repeats import again, prune_all

STEPS = {"load": {}, "side": {}, "post": {"after": "load"}, "publish": {"after": "post"}}
FAILED = Outcome(Status.FAILED, reason="broken")


def define(schedule="manual", more=None, **policies):
    steps = {name: {"executor": "noop"} | step for name, step in STEPS.items()} | (more or {})
    return engine.define("job", schedule, None, steps=steps, **policies)


def play(workflow, **outcomes):
    """Execute a workflow as far as it goes. Returns the steps that ran."""
    is_in_line = queries.get_run(workflow.id).stage == Stage.PENDING
    starting.start(engine.pull()[0] if is_in_line else engine.claim(workflow), [], None)
    ran = []
    while ready := [each for each in engine.steps(workflow).items() if each[1].stage in (Stage.UNSENT, Stage.SENT)]:
        name, run = ready[0]
        claim = engine.claim(run)
        finishing.report_outcome(
            claim.run, outcomes.get(name, Outcome(Status.SUCCEEDED)), [logs.Line(claim.at, 20, name)]
        )
        ran.append(name)
    workflow.refresh_from_db()
    return " ".join(ran)


def failed_at_post():
    play(first := engine.run_now(), post=FAILED)
    return first


def mark(run, step, note="by hand"):
    return marks.mark_succeeded(queries.get_run(run.id), step, actor="ann", note=note)


def cancelled(run):
    return operations.cancel(run.id, actor="test")


@pytest.mark.parametrize("trigger", ["manual", "schedule", "enqueued", "after"])
def test_again_repeats_what_did_not_succeed_and_what_is_asked_for_under_the_same_keys(clock, trigger):
    engine.define("other")
    job = define({"schedule": "@hourly", "after": "after other"}.get(trigger, "manual"))
    if trigger == "schedule":
        clock.set(job.next_run_at.isoformat())
    start = {"manual": engine.run_now, "schedule": engine.tick, "enqueued": lambda: steadybeat.enqueue("job")}
    start.get(trigger, lambda: engine.execute(engine.run_now("other"), output=7))()
    [first] = engine.runs()
    assert first.trigger == trigger
    play(first, post=FAILED)
    old_rows = list(Run.objects.order_by("id").values())
    run = first
    for options, repeated in [
        ({}, "post publish"),
        ({"from_step": "load"}, "load post publish"),
        ({"everything": True}, "load side post publish"),
    ]:
        clock.advance(minutes=1)
        run, before = again(run, **options), run
        assert (play(run), run.status, run.attempt) == (repeated, "succeeded", before.attempt + 1)
        assert (again(before, **options), run.follows) == (run, first.follows)
        assert {(each.workflow_key, each.requested_at) for each in engine.steps(run).values()} == {
            (each.workflow_key, each.requested_at) for each in engine.steps(first).values()
        }
    assert list(Run.objects.order_by("id").values()[: len(old_rows)]) == old_rows


def after_publish(run_if, **keys):
    return {"executor": "noop", "after": "publish", "run_if": run_if} | keys


def test_each_attempt_is_cleaned_up_after_unless_the_step_declines(db):
    handlers = {"undo": after_publish("failed"), "unlock": after_publish("always")}
    once = {"tell": after_publish("always", repeat=False), "report": {"executor": "noop", "after": "unlock"}}
    define(more=handlers | once)
    assert play(first := engine.run_now(), load=FAILED) == "load side undo unlock tell report"
    assert play(second := again(first), post=FAILED) == "load post undo unlock"
    assert (play(third := again(second)), third.status) == ("post publish unlock", "succeeded")


def test_a_clean_up_is_carried_if_nothing_before_it_runs_again(db):
    define(more={"undo": after_publish("failed"), "unlock": {"executor": "noop", "after": "undo", "run_if": "always"}})
    assert play(first := engine.run_now(), side=FAILED) == "load side post publish unlock"
    assert play(again(first)) == "side"


def test_a_step_with_repeat_runs_in_every_attempt_and_is_cleaned_up_after(db):
    define(more={"load": {"executor": "noop", "repeat": True}, "unlock": after_publish("always")})
    play(first := engine.run_now(), side=FAILED)
    assert play(again(first)) == "load side unlock"


LOCKED = {
    "lock": {"executor": "noop", "repeat": True},
    "load": {"executor": "noop", "after": "lock"},
    "unlock": after_publish("always"),
}


@pytest.mark.every_database
def test_a_carried_step_does_not_hide_a_failure_before_it(db):
    define(more=LOCKED | {"undo": after_publish("failed")})
    first = failed_at_post()
    assert (play(second := again(first), lock=FAILED), second.status) == ("lock unlock undo", "failed")
    assert (play(third := again(second)), third.status) == ("lock post publish unlock", "succeeded")


@pytest.mark.parametrize(("failures", "repeated"), [({}, ""), ({"post": FAILED}, "lock post publish unlock")])
def test_marking_a_clean_up_leaves_no_lock_behind(db, failures, repeated):
    define(more=LOCKED)
    play(first := engine.run_now(), unlock=FAILED, **failures)
    assert (play(second := mark(first, "unlock")), second.status) == (repeated, "succeeded")


def test_a_refusal_is_not_retried(db):
    engine.define(executor=None, steps={"signoff": {"approval": "finance", "timeout": "1h"}}, retry={"attempts": 3})
    play(run := engine.run_now())
    approvals.answer(run, "signoff", actor="ann", groups=None, refuse=True)
    assert (engine.statuses(), engine.job().failure_streak) == (["failed"], 1)


def test_what_an_approver_did_without_is_repeated_only_with_the_approval(db):
    steps = {
        "adjust": {"executor": "noop", "optional": True},
        "signoff": {"approval": "finance", "after": "adjust", "timeout": "1h"},
        "publish": {"executor": "noop", "after": "signoff"},
    }
    engine.define(executor=None, steps=steps)
    play(first := engine.run_now(), adjust=FAILED)
    approvals.answer(first, "signoff", actor="ann", groups=None)
    engine.execute(engine.steps(first)["publish"], Status.FAILED)
    second = again(first)
    assert (play(second), second.status) == ("publish", "succeeded")
    third = again(second, from_step="adjust")
    assert (play(third), engine.steps(third)["signoff"].cause) == ("adjust", "waiting-for-approval")


def test_a_mark_can_give_the_output(db):
    define()
    first = failed_at_post()
    command("mark", first.id, "post", "succeeded", "--note", "by hand", "--output", '{"rows": 3}')
    play(second := engine.runs()[1])
    assert engine.steps(second)["post"].output == {"rows": 3}
    with pytest.raises(RefusedError, match="marked already, with another output"):
        marks.mark_succeeded(second, "post", actor="ann", note="by hand", output={"rows": 4})


def test_what_cannot_be_repeated_is_refused_with_the_remedy(db):
    define()
    run = engine.run_now()
    with pytest.raises(RefusedError, match="still queued"):
        again(run)
    play(run)
    with pytest.raises(RefusedError, match="nothing is left to do"):
        again(run)
    with pytest.raises(NotFoundError, match='did you mean "post"'):
        again(run, from_step="psot")
    with pytest.raises(RefusedError, match=f"one step of run {run.id}"):
        again(engine.steps(run)["post"], everything=True)
    again(run, from_step="post")
    with pytest.raises(RefusedError, match="under way"):
        again(run, everything=True)


def test_a_steps_run_stands_for_its_workflow_which_waits_for_its_turn(db):
    define(overlap="skip")
    first = failed_at_post()
    other = engine.run_now()
    second = again(engine.steps(first)["post"])
    assert (second.series, second.stage) == (first.id, Stage.HELD)
    play(other)
    assert play(second) == "post publish"


def test_a_success_with_a_failed_optional_step_or_a_false_condition_repeats_those(db):
    define(more={"extra": {"executor": "noop", "optional": True}})
    play(first := engine.run_now(), extra=FAILED, post=Outcome(Status.SKIPPED, cause=Cause.CONDITION))
    assert (first.status, play(again(first))) == ("succeeded", "extra post")


def test_attempts_that_never_reached_a_step_lose_neither_a_success_nor_a_request(clock):
    clock.set(define("@hourly").next_run_at.isoformat())
    [first] = engine.tick()
    play(first, post=FAILED)
    slot = first.scheduled_for
    stopped = cancelled(engine.start_workflow(again(cancelled(again(first)))))
    [last] = backfills.backfill("job", slot, slot, actor="test").runs
    assert (stopped.attempt, play(last)) == (3, "post publish")
    assert play(again(cancelled(again(last, from_step="side")))) == "side"


@pytest.mark.every_database
def test_marking_a_failed_step_goes_on_in_a_new_attempt(db):
    define()
    first = failed_at_post()
    second = mark(first, "post")
    assert mark(first, "post", "once more") == second
    assert (play(second, publish=FAILED), engine.steps(first)["post"].status) == ("publish", "failed")
    post = engine.steps(second)["post"]
    assert (post.status, post.cause, post.reason) == ("succeeded", "marked", "marked as succeeded by ann: by hand")
    change = Change.objects.get(action="marked")
    assert (change.actor, change.detail) == ("ann", {"run": str(second.id), "step": "post", "note": "by hand"})
    assert play(again(second)) == "publish"


def test_marking_a_waiting_step_ends_it_and_an_approval_cannot_be_marked(db):
    waits = {"nap": {"sleep": "1h"}, "sign": {"approval": "finance", "timeout": "1h", "after": "nap"}}
    define(more=waits | {"last": {"executor": "noop", "after": "sign"}})
    play(run := engine.run_now(), post=FAILED)
    assert mark(run, "nap") == mark(run, "nap") == run
    assert (engine.steps(run)["nap"].cause, Change.objects.filter(action="marked").count()) == ("marked", 1)
    refusals = {"sign": "approval", "last": "not been reached", "load": "succeeded already", "publish": "skipped"}
    for step, why in (refusals | {"post": "its workflow has not"}).items():
        with pytest.raises(RefusedError, match=why):
            mark(run, step)
    with pytest.raises(RefusedError, match="needs a note"):
        mark(run, "post", " ")


def test_a_step_that_polls_is_marked_between_two_polls(db):
    define(more={"post": {"executor": "noop", "poll": "1m", "timeout": "1h"}})
    play(run := engine.run_now(), post=Outcome(Status.SUCCEEDED, cause=Cause.POLLING))
    assert engine.steps(run)["post"].stage == Stage.WAITING
    mark(run, "post")
    assert engine.step_statuses(run)["publish"] == "queued"


def test_a_step_is_marked_only_in_the_latest_attempt(db):
    define()
    first = failed_at_post()
    play(second := again(first), post=FAILED)
    with pytest.raises(RefusedError, match=str(second.id)):
        mark(first, "post")


def nothing_is_left():
    steps_jobs = Job.objects.exclude(workflow_id=None)
    return not any(rows.exists() for rows in (steps_jobs, *(each.objects for each in (Run, Step, LogLine, PartSweep))))


@pytest.mark.every_database
def test_pruning_spares_what_another_attempt_needs_and_then_leaves_nothing(clock, monkeypatch):
    monkeypatch.setattr(sweeps, "STEPS_AT_ONCE", 3)
    define(keep_for="1h")
    first = failed_at_post()
    load = engine.steps(first)["load"]
    second = again(first)
    clock.advance(hours=2)
    prune_all(clock)
    assert (engine.job().prune_at - clock.now).total_seconds() > 1800
    assert play(second, publish=FAILED) == "post publish"
    clock.advance(minutes=52)
    prune_all(clock)
    assert engine.runs() == [second]
    assert Run.objects.exclude(step_id=None).count() == LogLine.objects.count() == Step.objects.count() == 4
    assert graph.workflow_of(load) == second
    assert play(again(second)) == "publish"
    clock.advance(hours=2)
    prune_all(clock)
    assert nothing_is_left()
    assert play(engine.run_now()) == "load side post publish"


def test_a_success_outlasts_the_failed_attempt_before_it_and_holds_up_no_other_run(clock, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 1)
    monkeypatch.setattr(pruning, "ALWAYS_KEPT", 1)
    define(keep_runs=1)
    first = failed_at_post()
    play(second := again(first))
    for _ in range(2):
        clock.advance(seconds=1)
        play(last := engine.run_now())
    Job.objects.filter(name="job").update(prune_at=clock.now)
    prune_all(clock)
    assert engine.runs() == [first, second, last]
    assert again(first) == second


def test_pruning_spares_the_success_that_a_failed_wait_needs_next_time(clock):
    engine.define("feed", keep_for="1h")
    define(more={"feed": {"wait_for": {"job": "feed"}, "timeout": "1m"}})
    late = engine.run_now("feed")
    clock.advance(seconds=1)
    play(first := engine.run_now())
    clock.advance(minutes=2)
    reaping.reap()
    for output, run in enumerate([late, None, None]):
        engine.execute(run or engine.run_now("feed"), output=output)
    clock.advance(hours=2)
    prune_all(clock)
    assert [run.output for run in engine.runs("feed")] == [0, 2]
    play(second := again(first))
    assert (second.status, engine.steps(second)["feed"].output) == ("succeeded", 0)


def test_deleting_a_running_workflow_leaves_nothing(clock):
    define(more={"nap": {"sleep": "1h"}, "unlock": {"executor": "noop", "after": "nap", "run_if": "always"}})
    play(run := engine.run_now())
    operations.delete("job", actor="test")
    reaping.reap()
    prune_all(clock)
    engine.execute(engine.steps(run)["unlock"])
    prune_all(clock)
    assert nothing_is_left()
    assert not Job.objects.exists()


def test_a_retired_workflow_finishes_and_is_not_repeated(db):
    define()
    run = engine.start_workflow(engine.run_now())
    engine.retire("job")
    for name in ("load", "side", "post"):
        engine.execute(engine.steps(run)[name], Status.FAILED if name == "post" else Status.SUCCEEDED)
    assert queries.get_run(run.id).status == "failed"
    with pytest.raises(RefusedError, match="retired"):
        again(run)


def test_a_steps_job_has_no_name_to_act_on(db):
    define()
    hidden = engine.steps(failed_at_post())["post"].job
    for name in (hidden.name, hidden.label):
        for act in (operations.run_now, operations.pause, operations.delete):
            with pytest.raises(NotFoundError):
                act(name, actor="test")
        with pytest.raises(NotFoundError):
            steadybeat.enqueue(name)


def test_the_commands_say_what_they_have_started(clock):
    define()
    first = failed_at_post()
    assert "not both" in command("again", first.id, "--all", "--from", "post", status=1).output
    assert "--note" in command("mark", first.id, "post", "succeeded", status=2).output
    define(settings={"edited": True})
    assert "--even-if-changed" in command("again", first.id, status=1).output
    marking = ("mark", first.id, "post", "succeeded", "--note", "by hand", "--even-if-changed")
    assert '(attempt 2), with "post" marked' in command(*marking).output
    clock.advance(seconds=1)
    assert "Nothing new was started" in command(*marking).output
    assert play(second := engine.runs()[-1]) == "publish"
    assert "(attempt 3)" in command("again", second.id, "--from", "side").output
    assert play(engine.runs()[-1]) == "side"


def test_an_operator_repeats_and_marks_through_the_api(db):
    define()
    first = failed_at_post()
    with api.as_a_host():
        operator = api.Api("operator")
        operator.post(f"/runs/{first.id}/mark", {"step": "psot", "note": "by hand"}, expect=404)
        operator.post(f"/runs/{first.id}/mark", {"step": "load", "note": "by hand"}, expect=409)
        latest = operator.post(f"/runs/{first.id}/mark", {"step": "post", "note": "by hand"})
        for query, ran in [({"from_step": "post"}, "publish"), ({"all": "true"}, "post publish")]:
            assert play(queries.get_run(latest["id"])) == ran
            latest = operator.post(f"/runs/{latest['id']}/again", **query)
        assert play(queries.get_run(latest["id"])) == "load side post publish"
