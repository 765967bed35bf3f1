"""Claims, leases and lost messages."""

import uuid

import pytest

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import operations, queries
from steadybeat.ledger.models import Place
from steadybeat.ledger.runs import claiming, leases, outbox, parts
from steadybeat.ledger.upkeep import reaping, resending
from tests.support import engine
from tests.support.engine import define, job, runs, statuses, stay_alive, tick

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("claim_path")]


def sent_run(name="job", **fields):
    define(name, **fields)
    operations.run_now(name, actor="test")
    return tick()[0]


def resent_within(clock, seconds, depth, reserved=()):
    resent = []
    for _ in range(seconds // 2):
        clock.advance(seconds=2)
        leases.report_reserved(reserved, clock.now, uuid.uuid4())
        resending.find_lost_messages(lambda queue: depth)
        resent += [run.id for run in tick()]
    return resent


def test_only_one_delivery_claims_a_run_but_its_claimant_may_ask_again(clock):
    run, winner = sent_run(), engine.claimant()
    assert claiming.claim_run(run.id, winner)
    assert engine.claim(run) is None
    assert claiming.claim_run(run.id, winner)


def test_reporting_twice_counts_once(clock):
    claim = engine.claim(sent_run())
    engine.report(claim)
    engine.report(claim)
    assert (job().total_succeeded, job().unfinished) == (1, 0)


def test_a_silent_workers_run_is_lost_frees_everything_and_is_retried(clock):
    claim = engine.claim(sent_run(locks=["ledger"], retry={"attempts": 2, "delay": 0}))
    beat = stay_alive(clock, 19)
    reaping.reap()
    assert statuses() == ["running"]
    stay_alive(clock, 2, beat)
    reaping.reap()
    assert statuses() == ["lost", "queued"]
    assert not Place.objects.exists()
    assert leases.stop_requests([claim])[claim.run.id].grace_seconds == 0

    engine.report(claim, output="done after all")
    assert statuses() == ["lost", "queued"]
    assert "succeeded done after all" in queries.log_of(claim.run).get().text


def test_a_lease_is_renewed_only_for_the_process_that_holds_the_run(clock):
    held, dropped = engine.claim(sent_run("held")), engine.claim(sent_run("dropped"))
    beat = stay_alive(clock, 15)
    leases.renew("worker", {1: [held.run.id], 2: [dropped.run.id]}, clock.now)
    stay_alive(clock, 15, beat)
    reaping.reap()
    assert (statuses("held"), statuses("dropped")) == (["running"], ["lost"])


def test_after_a_database_outage_the_reaper_waits_a_whole_lease(clock):
    beat = stay_alive(clock, 60)
    engine.claim(sent_run())
    clock.advance(minutes=5)
    stay_alive(clock, 19, beat)
    reaping.reap()
    assert statuses() == ["running"]
    stay_alive(clock, 1, beat)
    reaping.reap()
    assert statuses() == ["lost"]


def test_a_run_missing_from_an_empty_queue_is_sent_again_with_backoff(clock):
    run = sent_run()
    assert resent_within(clock, 8, depth=0) == [run.id]
    assert len(resent_within(clock, 60, depth=0)) == 3


def test_a_long_backlog_multiplies_no_messages(clock):
    sent_run()
    assert resent_within(clock, 60, depth=1) == []


def test_a_run_that_a_worker_has_reserved_is_not_sent_again(clock):
    run = sent_run()
    assert resent_within(clock, 60, depth=0, reserved=[run.id]) == []


def test_a_run_that_later_ones_overtook_is_sent_again(clock):
    overtaken = sent_run("overtaken")
    clock.advance(seconds=5)
    engine.execute(sent_run("later"))
    assert resent_within(clock, 8, depth=100) == [overtaken.id]


@pytest.mark.parametrize("outcome", [Status.FAILED, Status.SUCCEEDED], ids=["retry of a part", "reduce step"])
def test_a_message_that_is_cancelled_in_the_queue_has_overtaken_nothing(clock, outcome):
    waiting = sent_run("waiting")
    clock.advance(seconds=5)
    mapped = engine.claim(sent_run("mapped", parts={"retry": {"attempts": 2, "delay": 0}}))
    parts.store_new_parts(mapped, 0, [parts.NewPart("page", 1, 0)])
    [(_, part)] = parts.spread(mapped, Outcome(Status.SUCCEEDED), [], {"page": 1})
    _, released = parts.report_part(parts.claim_part(part.id, engine.claimant()), Outcome(outcome), [], {}, None)
    [(_, queued)] = released or outbox.take_due()
    queued.queue = waiting.queue
    outbox.mark_sent([queued])
    clock.advance(minutes=1)
    operations.cancel(mapped.run.id, actor="test")
    reaping.reap()
    assert statuses("mapped") == ["cancelled"]
    assert resent_within(clock, 8, depth=100) == []


def test_a_worker_that_lacks_the_executor_leaves_the_run_for_five_minutes(clock):
    run, old_worker = sent_run(), engine.claimant(lacks='executor "noop"')
    assert claiming.claim_run(run.id, old_worker) is None
    clock.advance(seconds=299)
    assert claiming.claim_run(tick()[0].id, old_worker) is None
    assert statuses() == ["queued"]
    clock.advance(seconds=1)
    claiming.claim_run(tick()[0].id, old_worker)
    assert statuses() == ["failed"]
    assert 'has no executor "noop"' in runs()[0].reason


def test_a_process_that_dies_with_a_repeat_of_the_message_costs_the_run_nothing(clock):
    run = engine.claim(sent_run()).run
    died = Outcome(Status.LOST, reason="its process died")
    assert leases.is_held_by_another(run.id, "worker", survivors=[run.pid])
    assert leases.is_held_by_another(run.id, "other worker", survivors=[])
    reaping.abandon_task(run.id, "worker", died, before=clock.now, survivors=[run.pid])
    assert statuses() == ["running"]

    assert not leases.is_held_by_another(run.id, "worker", survivors=[run.pid + 1])
    reaping.abandon_task(run.id, "worker", died, before=clock.now, survivors=[run.pid + 1])
    assert statuses() == ["lost"]


def test_only_a_process_that_sits_on_an_executors_unclaimed_run_counts_as_hung(clock):
    for name, executor in (("running", "noop"), ("waiting", "noop"), ("plain", "celery:shop.sync")):
        engine.define(name, executor=executor)
    running, waiting, plain = (operations.run_now(name, actor="test") for name in ("running", "waiting", "plain"))
    busy = engine.claim(running).run.pid
    in_hand = [(busy, waiting.id), (2, waiting.id), (3, plain.id), (4, running.id)]
    assert leases.unclaimed("worker", in_hand) == {(2, waiting.id)}
