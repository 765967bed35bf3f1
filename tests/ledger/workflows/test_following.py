"""A job with `after NAME` runs once for each success of that job."""

import pytest

import steadybeat
from steadybeat.executors.outcome import SUCCESS, Status
from steadybeat.ledger import operations
from steadybeat.ledger.enqueued import admission
from steadybeat.ledger.enqueued.pulling import Ended
from steadybeat.ledger.models import Job
from steadybeat.ledger.runs import postgres_fast_path
from steadybeat.ledger.workflows import following
from tests.support import alerting, engine, periodic, waits
from tests.support.clock import at


def follow(**policies):
    return engine.define("next", "after job", **policies)


@pytest.mark.every_database
def test_each_success_is_followed_once_and_takes_its_turn(clock, claim_path):
    clock.set("00:30")
    engine.define(schedule="@hourly")
    follow(overlap="skip")
    clock.set("01:00")
    claimed = engine.claim(engine.tick()[0])
    assert not postgres_fast_path.try_finish(claimed, SUCCESS, None)
    for _ in range(2):
        engine.report(claimed, output={"n": 1})
    clock.set("01:10")
    engine.execute(engine.run_now(), Status.FAILED)
    with waits.dying_after_commit():
        engine.execute(engine.run_now())
    waits.reap()
    waits.reap()
    first, second = engine.runs("next")
    assert first.follows == {"job": "job", "run": str(claimed.run.id), "output": {"n": 1}}
    assert (first.trigger, first.requested_at, second.requested_at) == ("after", at("01:00"), at("01:10"))
    assert second.cause == "waiting-for-turn"
    engine.execute(first)
    engine.execute(second)
    assert (engine.statuses("next"), engine.job("next").unfinished) == (["succeeded"] * 2, 0)


@pytest.mark.every_database
def test_enqueued_runs_are_followed_even_if_they_began_before_the_follower_existed(db):
    engine.define(overlap="allow")
    steadybeat.enqueue_many("job", [{}] * 3)
    under_way = engine.pull()
    follow()
    engine.end_pulled(under_way)
    engine.drain()
    assert sorted(run.follows["run"] for run in engine.runs("next")) == [str(run.id) for run in engine.runs()]
    assert engine.job().unfinished == 0


@pytest.mark.every_database
def test_an_enqueued_run_that_is_claimed_while_its_follower_is_saved_is_followed(db, monkeypatch):
    engine.define(overlap="allow")
    steadybeat.enqueue_many("job", [{}] * 3)
    earlier, *under_way = engine.pull(3)
    engine.puller().exchange([Ended(earlier, SUCCESS)], None)
    monkeypatch.setattr(admission, "count_admitted", lambda *_: None)  # The claims have not been committed yet.
    follow(overlap="allow")
    engine.end_pulled(under_way)
    assert sorted(run.follows["run"] for run in engine.runs("next")) == [str(each.run.id) for each in under_way]


def test_a_workflow_is_followed_and_a_retry_keeps_what_it_follows(db):
    waits.define("job", only={"executor": "noop"})
    follow(retry={"attempts": 2})
    engine.execute(waits.step(waits.start("job"), "only"), output=5)
    engine.execute(engine.runs("next")[0], Status.FAILED)
    assert [run.follows["output"] for run in engine.runs("next")] == [{"only": 5}] * 2


def test_a_paused_follower_records_a_skip_and_a_disabled_one_nothing(db):
    engine.define()
    follow()
    engine.define("off", "after job", enabled=False)
    operations.pause("next", actor="test")
    engine.execute(engine.run_now())
    assert [(run.status, run.cause) for run in engine.runs("next")] == [("skipped", "paused")]
    assert not engine.runs("off")


def test_the_link_is_by_name_and_ends_with_the_follower(db):
    engine.define()
    follow()
    operations.delete("job", actor="test")
    engine.define()
    engine.execute(engine.run_now())
    assert len(engine.runs("next")) == 1
    Job.objects.update(is_followed=False)  # As if both had been saved at once.
    following.review()
    assert engine.job().is_followed
    engine.define("next")
    following.review()
    assert not Job.objects.filter(is_followed=True).exists()


@pytest.mark.every_database
def test_a_periodic_task_that_takes_the_name_is_followed(db):
    periodic.switch()
    engine.define()
    follow()
    operations.delete("job", actor="test")
    periodic.create(**periodic.every(1))
    engine.execute(engine.run_now())
    assert len(engine.runs("next")) == 1


@pytest.mark.every_database
@pytest.mark.parametrize("remove", [engine.retire, lambda name: operations.delete(name, actor="me")])
def test_a_follower_is_told_once_that_its_leader_is_gone(clock, remove):
    engine.define()
    follow()
    engine.define("hopeful", "after noop")
    remove("job")
    following.review()
    assert engine.runs("next") == []
    clock.advance(minutes=1)
    following.review()
    following.review()
    [record] = engine.runs("next")
    assert (record.status, record.cause, alerting.raised()) == ("missed", "leader-gone", ["overdue"])
    assert alerting.last_summary().startswith('the job "job", which it followed, is gone')
    engine.define()
    engine.execute(engine.run_now())
    following.review()
    assert engine.statuses("next") == ["missed", "queued"]
