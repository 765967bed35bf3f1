"""What starts, waits and is missed during a hold and after it."""

import threading
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

import steadybeat
from steadybeat.executors.outcome import SUCCESS
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import sweeping
from steadybeat.ledger.enqueued.pulling import Ended
from steadybeat.ledger.follow_on import next_run
from steadybeat.ledger.holds import finding, holding, marking
from steadybeat.ledger.models import Change, Hold, Job, Node, NodeKind, Place, Run, Status
from steadybeat.ledger.runs import outbox, parts, plain_tasks
from steadybeat.ledger.slots import backfills, firing, startup
from steadybeat.ledger.transaction import transaction
from steadybeat.tasks.execution import executor_run
from tests.support import engine, waits
from tests.support.clock import at
from tests.support.waiting import wait_for

HOUR = timedelta(hours=1)
NOOP = {"executor": "noop"}


def hold(**options):
    return holding.hold(actor="ann", **options)


def release(**options):
    return holding.release(actor="ann", **options)


def held():
    return set(Job.objects.filter(on_hold=True, workflow_id=None).values_list("name", flat=True))


def state_of(run):
    return Run.objects.values_list("status", "cause").get(pk=run.pk)


@pytest.mark.every_database
def test_slots_of_a_hold_follow_each_misfire_policy(clock):
    for misfire in "once", "skip", "all":
        engine.define(misfire, "*/15 * * * *", misfire=misfire, start="2026-06-01T00:01:00Z")
    hold(length=timedelta(minutes=55))
    clock.set("00:54:59")
    holding.end_due()
    assert (engine.tick(), firing.look_ahead().job, engine.job("all").state()) == ([], float("inf"), "held")
    clock.set("00:55")
    holding.end_due()
    engine.tick()

    def history(name):
        return [(f"{run.scheduled_for:%M}", run.status, run.slot_count, run.cause) for run in engine.runs(name)]

    assert history("once") == [("15", "missed", 2, "hold"), ("45", "queued", 1, "")]
    assert history("skip") == [("15", "missed", 3, "hold")]
    assert [row[:2] for row in history("all")] == [("15", "queued"), ("30", "queued"), ("45", "queued")]
    assert engine.runs("skip")[0].reason == "3 slots missed: the job was on hold"
    assert (Hold.objects.count(), Change.objects.get(action="released").actor) == (0, "steadybeat")
    clock.set("02:10")
    engine.tick()
    assert history("skip")[-1] == ("00", "missed", 5, "no-beat")


@pytest.mark.every_database
def test_a_message_on_the_broker_starts_nothing_while_running_work_ends(clock, claim_path):
    engine.define(overlap="allow")
    running, sent = engine.run_now(), engine.run_now()
    engine.tick()
    claim = engine.claim(running)
    hold()
    assert (engine.claim(sent), state_of(sent)) == (None, ("queued", "hold"))
    assert (engine.report(claim).status, engine.tick()) == ("succeeded", [])
    release()
    assert [run.id for run in engine.tick_and_execute()] == [sent.id]


@pytest.mark.every_database
@pytest.mark.parametrize("policy", [{"overlap": "allow"}, {"concurrency": 5}, {"rate": "9/s"}, {"expires": "1d"}])
def test_a_draining_process_takes_no_more_but_goes_on_with_other_teams(clock, policy):
    engine.define(team="a", **policy)
    steadybeat.enqueue_many("job", [{}] * 3)
    process = engine.puller()
    [claim] = process.exchange([], engine.claimant()).claims
    hold(team="a")
    assert process.exchange([Ended(claim, SUCCESS)], engine.claimant()).claims == []
    assert sweeping.Sweeper().sweep() == ([], [])
    engine.define("other", team="b", **policy)
    other = steadybeat.enqueue("other", {})
    assert [str(run.id) for run in engine.drain()] == [str(other.id)]
    release(team="a")
    assert len(engine.drain()) == 2


@pytest.mark.every_database
def test_a_waiter_is_not_handed_the_lock_of_a_run_that_ends(clock):
    for name, team in ("holder", "a"), ("waiter", "a"), ("other", "b"):
        engine.define(name, team=team, locks=["till"])
    holder, waiter, other = (engine.run_now(name) for name in ("holder", "waiter", "other"))
    claim = engine.claim(holder)
    assert engine.claim(waiter) is engine.claim(other) is None
    hold(team="a")
    assert next_run.report_run(claim, SUCCESS, [], None, engine.claimant()) == (None, [])
    assert (state_of(waiter), engine.execute(other).status) == (("queued", "hold"), "succeeded")
    assert not Place.objects.exists()


@pytest.mark.every_database
def test_a_workflow_stops_between_steps_and_keeps_its_time(clock):
    graph = {"a": NOOP, "b": NOOP | {"after": "a"}, "file": {"wait_for": {"event": "file"}, "timeout": "20m"}}
    engine.define("flow", executor=None, steps=graph, timeout="30m", tags=["x"])
    flow = waits.start()
    claim = engine.claim(waits.step(flow, "a"))
    hold(tag="x")
    assert executor_run.report_run(claim, SUCCESS, [], None, engine.claimant(task_id=claim.run.id)) == (None, [])
    assert state_of(waits.step(flow, "b")) == ("queued", "hold")
    clock.set("02:00")
    waits.reap()
    clock.set("02:10")
    release(tag="x")
    engine.tick_and_execute()
    clock.set("02:29")
    waits.reap()
    assert engine.step_statuses(flow) == {"a": "succeeded", "b": "succeeded", "file": "queued"}
    clock.set("02:30")
    waits.reap()
    assert (state_of(waits.step(flow, "file")), state_of(flow)) == (("failed", "timeout"), ("failed", "step-failed"))


def test_another_teams_wait_for_a_held_job_does_not_time_out(clock):
    engine.define("feed", team="a")
    engine.define("flow", executor=None, steps={"wait": {"wait_for": {"job": "feed"}, "timeout": "1h"}}, timeout="1h")
    flow = waits.start()
    hold(team="a")
    feed = engine.run_now("feed")
    clock.set("03:00")
    waits.reap()
    release(team="a")
    engine.execute(feed)
    waits.reap()
    assert state_of(flow) == ("succeeded", "")


def test_a_poll_waits_and_has_its_whole_timeout_afterwards(clock):
    waits.define(wait=NOOP | {"poll": "5m"})
    flow = waits.start()
    not_yet = engine.Outcome(Status.SUCCEEDED, reason="not yet", cause="polling")
    engine.finishing.report_outcome(engine.claim(waits.step(flow)).run, not_yet)
    hold()
    for time in "00:05", "02:00":
        clock.set(time)
        waits.reap()
        assert (engine.tick(), state_of(waits.step(flow))) == ([], ("queued", "hold"))
    clock.set("02:30")
    release()
    assert engine.claim(*engine.tick()).run.timeout_at == at("03:30")


def test_a_workflow_that_was_claimed_just_before_starts_no_step(clock):
    engine.define("flow", executor=None, steps={"a": NOOP})
    claim = engine.claim(engine.run_now("flow"))
    hold()
    assert engine.starting.start(claim, [], engine.claimant()) == (None, [])


def test_the_parts_of_a_run_that_has_started_go_on(clock):
    engine.define()
    claim = engine.claim(engine.run_now())
    hold()
    parts.store_new_parts(claim, 0, [parts.NewPart("items", 1, 7)])
    [(_, part)] = parts.spread(claim, SUCCESS, [], {"items": 1})
    parts.report_part(parts.claim_part(part.id, engine.claimant()), SUCCESS, [], {}, None)
    assert engine.execute(claim.run).status == "succeeded"


@pytest.mark.every_database
def test_a_plain_task_is_neither_published_nor_claimed(clock):
    engine.define(executor="celery:shop.send", overlap="allow")
    sent = engine.run_now()
    engine.tick()
    engine.run_now()
    [(_, reserved)] = outbox.take_due()
    hold()
    assert outbox.begin_sending([reserved]) == []
    assert plain_tasks.claim_task(sent.task_id, plain_tasks.Message(":0"), engine.claimant()) is None
    clock.advance(seconds=1)
    assert (outbox.take_due(), {state_of(sent), state_of(reserved)}) == ([], {("queued", "hold")})
    release()
    assert len(outbox.begin_sending([run for _, run in outbox.take_due()])) == 2


def test_requests_retries_followers_and_cycles_wait_for_the_release(clock):
    engine.define("retried", retry={"attempts": 2, "delay": "1m"})
    engine.define("leader")
    engine.define("follower", "after leader")
    engine.define("hourly", "30 * * * *", misfire="skip")
    retried, leader = (engine.claim(engine.run_now(name)) for name in ("retried", "leader"))
    engine.define("cycle", "delay 1m")
    engine.define("boot", "@startup", overlap="allow")
    hold()
    engine.report(retried, Status.FAILED)
    engine.report(leader)
    backfills.backfill("hourly", at("2026-05-31 22:30"), at("2026-05-31 22:30"), actor="test")
    for time in "00:10", "00:20":
        clock.set(time)
        startup.register_beat(beat := Node(role=NodeKind.BEAT, name=time))
        assert startup.fire_startup_jobs(beat)
        nodes.report_stopped(beat)
    clock.set("00:45")
    manual = engine.run_now("hourly")
    assert (engine.tick(), manual.status) == ([], "queued")
    release()
    started = sorted(run.job.name for run in engine.tick_and_execute())
    assert started == ["boot", "cycle", "follower", "hourly", "retried"]
    assert [run.cause for run in engine.runs("hourly", status="missed")] == ["hold"]


def test_runs_that_expire_in_a_hold_name_it(clock):
    engine.define(expires="10m", overlap="allow")
    hold()
    manual = engine.run_now()
    assert manual.reason == "its job is on hold"
    steadybeat.enqueue("job", {})
    clock.set("01:00")
    waits.reap()
    release()
    assert engine.drain() == []
    assert [state_of(run) for run in engine.runs()] == [("missed", "hold")] * 2


def test_a_hold_and_a_pause_are_independent(clock):
    for name in "paused", "resumed":
        engine.define(name, "30 * * * *")
    hold()
    clock.set("01:00")
    for name in "paused", "resumed":
        operations.pause(name, actor="test")
    assert operations.resume("resumed", actor="test").state() == "held"
    release()
    assert [engine.job(name).state() for name in ("paused", "resumed")] == ["paused", "active"]
    assert (engine.tick(), state_of(*engine.runs("paused"))) == ([], ("missed", "hold"))


@pytest.mark.every_database
def test_a_job_is_held_while_any_hold_covers_it(clock, monkeypatch):
    monkeypatch.setattr(marking, "BATCH", 2)
    for name, team, tags in ("a", "a", []), ("ax", "a", ["x"]), ("bx", "b", ["x"]), ("A", "A", ["X"]), ("none", "", []):
        engine.define(name, team=team, tags=tags)
    hold(team="a", tag="x")
    assert held() == {"ax"}
    hold(team="a")
    hold(tag="x")
    hold()
    assert hold(length=HOUR, reason="again").until == at("01:00")
    assert (len(held()), finding.in_force().count()) == (5, 4)
    release()
    assert held() == {"a", "ax", "bx"}
    release(team="a")
    assert (held(), release(team="a")) == ({"ax", "bx"}, None)


@pytest.mark.every_database
def test_new_moved_and_retagged_jobs_follow_the_holds(clock):
    engine.define("leaves", team="a")
    engine.define("joins", executor=None, steps={"a": NOOP})
    step = waits.step(waits.start("joins"), "a")
    hold(team="a")
    waiting = engine.run_now("leaves")
    engine.define("new", team="a")
    engine.define("joins", executor=None, steps={"a": NOOP}, team="a")
    engine.define("leaves", team="b")
    assert (held(), state_of(waiting), engine.claim(step)) == ({"new", "joins"}, ("queued", ""), None)


@pytest.mark.every_database
def test_beat_finishes_what_a_command_that_died_has_left(clock, monkeypatch):
    engine.define()
    with monkeypatch.context() as dying:
        dying.setattr(marking, "mark_all", lambda: None)
        hold()
    holding.mark_overlooked()
    run = engine.run_now()
    Hold.objects.update(ended_at=clock.now)
    assert state_of(run) == ("queued", "hold")
    holding.end_due()
    assert (held(), state_of(run), Hold.objects.count()) == (set(), ("queued", ""), 0)


@pytest.mark.parametrize("vendor", ["postgres", "mariadb"])
def test_a_hold_waits_for_a_locked_job_and_for_no_other(db):
    busy = engine.define("busy")
    engine.define("free")

    def lock():
        with transaction() as txn:
            txn.lock_job(busy.pk)

    def hold_and_close():
        with database.own_connection():
            hold()
        database.close_own_connection()

    command = threading.Thread(target=hold_and_close)
    with waits.uncommitted(lock):
        command.start()
        wait_for(lambda: held() == {"free"})
        assert command.is_alive()
    command.join()
    assert held() == {"busy", "free"}


def test_firing_and_claiming_never_read_the_holds(clock):
    engine.define(schedule="* * * * *")
    with CaptureQueriesContext(connection) as queries:
        assert len(engine.tick_and_execute()) == 1
    assert not [query for query in queries if "steadybeat_hold" in query["sql"]]


def test_an_edit_reads_the_holds_only_if_it_changes_the_team_or_tags(clock):
    engine.define(tags=["bank"])
    with CaptureQueriesContext(connection) as queries:
        engine.define(tags=["bank"], description="Pays")
    assert not [query for query in queries if "steadybeat_hold" in query["sql"]]
