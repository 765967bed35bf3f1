"""`concurrency`, `rate` and counted locks, one ledger call at a time."""

import threading
import time
from collections import Counter

import pytest
from django.db import connections
from pydantic import BaseModel

import steadybeat
from steadybeat.executors.outcome import Cause, Outcome
from steadybeat.executors.registry import registry
from steadybeat.ledger import operations
from steadybeat.ledger.enqueued.pulling import Ended
from steadybeat.ledger.limits import rates
from steadybeat.ledger.models import Part, Place, Run, Stage, Start, Status
from steadybeat.ledger.models.run import CLAIMABLE
from steadybeat.ledger.runs import parts
from steadybeat.ledger.upkeep import reaping, waiters
from tests.support import engine
from tests.support.engine import claim, end_pulled, follow_edits, pull, report, run_now, runs, statuses, tick

pytestmark = pytest.mark.every_database

PER_SHOP = {"limit": 1, "per": "shop"}


class Sync(steadybeat.Executor):
    type = "sync"

    class Settings(BaseModel):
        shop: int | str = 0

    def do_execute(self, run):
        pass


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(registry.executors, "sync", Sync)


def define(name="job", schedule="manual", **policies):
    return engine.define(name, schedule, "sync", **policies)


def enqueue(*shops, job="job", **options):
    return [steadybeat.enqueue(job, {"shop": shop}, **options).id for shop in shops]


def shops(claims):
    return sorted(each.run.parameters["shop"] for each in claims)


def start_all():
    """Claim whatever can start, from the lines or by its message."""
    pulled = []
    process = engine.puller()
    while not process.is_drained:
        pulled += process.exchange([], engine.claimant(), 50).claims
    tick()
    sent = [work for model in (Run, Part) for work in model.objects.filter(stage__in=CLAIMABLE).order_by("id")]
    claims = [parts.claim_part(work.id, engine.claimant()) if isinstance(work, Part) else claim(work) for work in sent]
    return pulled + [each for each in claims if each]


def waiting(name="job"):
    return [(run.cause, run.reason) for run in runs(name, stage=Stage.BLOCKED)]


def test_concurrency_counts_manual_and_enqueued_runs_together(clock):
    define(concurrency=2, overlap="queue")
    manual = claim(run_now())
    enqueue(1, 2, 3)
    assert shops(start_all()) == [1]
    assert waiting() == [(Cause.CONCURRENCY_LIMIT, "waiting for a place: the concurrency is 2")]
    report(manual)
    assert shops(start_all()) == [2]


def test_one_value_is_one_tenant_however_it_is_given(clock):
    define(concurrency=PER_SHOP)
    enqueue(0, "0", "é\0", "é\0", 1)
    steadybeat.enqueue("job")
    assert sorted(map(str, (each.run.parameters["shop"] for each in start_all()))) == ["0", "1", "é\0"]
    assert waiting()[0][1] == 'waiting for a place: the concurrency is 1 for each "shop"'


@pytest.mark.parametrize("shared", [{"locks": {"bank": 2}}, {"rate": "100/h"}, {}])
def test_a_tenants_backlog_does_not_delay_another_tenant(clock, shared):
    define(concurrency=PER_SHOP, **shared)
    steadybeat.enqueue_many("job", [{"shop": 1}] * 50)
    assert shops(start_all()) == [1]
    enqueue(2)
    assert shops(start_all()) == [2]
    assert len(waiting()) == 1


def test_tenants_take_turns_at_a_shared_lock_and_priority_goes_first(clock):
    define(concurrency={"limit": 5, "per": "shop"}, locks=["bank"])
    enqueue(1, 1, 1, 1)
    running = start_all()
    enqueue(2)
    start_all()
    enqueue(3, priority=1)
    start_all()
    order = []
    while running:
        order += shops(running)
        clock.advance(seconds=1)
        end_pulled(running)
        running = start_all()
    assert order == [1, 3, 1, 2, 1, 1]
    assert not Place.objects.exists()


def test_a_run_that_waits_for_its_key_holds_up_no_other(clock):
    define(overlap="allow", locks={"bank": 2})
    enqueue(1, key="a")
    start_all()
    enqueue(2, key="a"), enqueue(3, key="b")
    assert shops(start_all()) == [3]
    assert [cause for cause, _ in waiting()] == [Cause.WAITING_FOR_KEY]


def test_no_window_has_more_starts_than_the_rate_even_if_a_granted_run_starts_late(clock):
    define(overlap="allow", rate="2/10s")
    enqueue(*range(6))
    end_pulled(pull())
    clock.advance(seconds=4)
    assert shops(start_all()) == [1]
    assert waiting() == [(Cause.RATE_LIMIT, "waiting to start: the rate is 2 in 10s")]
    for seconds, expected in ((5.9, []), (0.1, [2]), (3.9, []), (0.1, [])):
        clock.advance(seconds=seconds)
        granted = waiters.grant_due()
        assert shops([] if granted and not expected else start_all()) == expected
    clock.advance(seconds=60)
    assert shops(start_all()) == [3, 4]
    assert (waiters.next_due() - clock.now).total_seconds() == 10
    rates.prune()
    assert Start.objects.count() == 2


def test_a_run_that_waits_for_its_tenants_rate_gives_up_its_turn_and_later_waits_for_it_again(clock):
    define(rate={"limit": "1/m", "per": "shop"})
    enqueue(1, 1)
    end_pulled(start_all())
    assert start_all() == []
    enqueue(2)
    running = start_all()
    assert shops(running) == [2]
    clock.advance(minutes=1)
    waiters.grant_due()
    assert start_all() == []
    end_pulled(running)
    running = start_all()
    assert shops(running) == [1]
    end_pulled(running)
    assert (engine.job().unfinished, engine.job().held, Place.objects.count()) == (0, 0, 0)


def test_a_run_that_must_wait_for_its_turn_again_gives_back_its_places(clock):
    define(rate={"limit": "1/m", "per": "shop"}, locks=["bank"], settings={"shop": 1})
    enqueue(1, 1)
    end_pulled(start_all())
    assert start_all() == []
    clock.advance(minutes=1)
    waiters.grant_due()
    run_now()
    for _ in range(4):
        end_pulled(start_all())
        clock.advance(minutes=1)
        waiters.grant_due()
    assert statuses() == ["succeeded"] * 3


def test_jobs_that_disagree_on_a_locks_size_each_get_their_own_bound(clock):
    define("wide", overlap="allow", locks={"bank": 3}), define("narrow", locks=["bank"])
    narrow = claim(run_now("narrow"))
    enqueue(1, 2, 3, 4, job="wide")
    assert start_all() == []
    report(narrow)
    wide = start_all() + start_all()
    assert shops(wide) == [1, 2, 3]
    assert claim(run_now("narrow")) is None


def test_a_limit_that_is_added_lowered_raised_or_removed_applies_to_runs_under_way(clock):
    def after_edit(**policies):
        define(overlap="allow", **policies)
        follow_edits()
        return start_all() + start_all()

    define(overlap="allow")
    enqueue(*range(9))
    running = pull(2)
    running += after_edit(concurrency=3)
    assert len(running) == 3
    end_pulled([running.pop()])  # Its place is granted, but not yet used.
    assert after_edit(concurrency=2) == []
    assert len(after_edit(concurrency=4)) == 2
    assert len(after_edit(locks={"bank": 5})) == 1
    assert len(after_edit(locks={"bank": 6})) == 1
    assert len(after_edit()) == 2


def test_adding_per_gives_waiting_runs_their_own_lines(clock):
    define(concurrency=1)
    enqueue(1, 1, 1, 2)
    assert shops(start_all()) == [1]
    define(concurrency=PER_SHOP)
    follow_edits()
    assert shops(start_all()) == [2]


def test_a_dead_holder_frees_its_place(clock):
    define(concurrency=PER_SHOP)
    enqueue(1, 1)
    start_all()
    engine.stay_alive(clock, 21)
    reaping.reap()
    start_all()
    assert statuses() == ["lost", "running"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("skip", ["running", "running", "skipped"]),
        ("queue", ["running", "running", "queued", "missed"]),
        ("replace", ["cancelled", "running", "running"]),
    ],
)
def test_overlap_applies_to_slots_once_concurrency_is_used_up(clock, monkeypatch, rule, expected):
    monkeypatch.setattr("steadybeat.ledger.runs.overlap.WAITING_LIMIT", 1)
    define(schedule="every 1m", concurrency=2, overlap=rule)
    running = []
    for _ in expected:
        clock.advance(minutes=1)
        running += start_all()
    if runs()[0].cancel_at:
        report(running[0], Status.CANCELLED)
        start_all()
    assert statuses() == expected


def spread(claimed, count):
    parts.store_new_parts(claimed, 0, [parts.NewPart("items", 1, item) for item in range(count)])
    parts.spread(claimed, Outcome(Status.SUCCEEDED), [], {"items": count})


def end(claimed, successor=None):
    if claimed.part:
        return parts.report_part(claimed, Outcome(Status.SUCCEEDED), [], {}, successor)[0]
    return report(claimed)


@pytest.mark.parametrize(
    ("policies", "most"),
    [
        ({"concurrency": 2}, 2),
        ({"locks": {"bank": 2}}, 2),
        ({"locks": ["books"]}, 4),
        ({"concurrency": 1, "locks": {"books": 1, "bank": 2}}, 1),
        ({"rate": "1/s", "locks": ["books"]}, 1),
    ],
)
def test_limits_bound_parts_and_a_run_never_waits_for_one_that_waits_for_it(clock, policies, most):
    define(overlap="allow", **policies)
    first = claim(run_now())
    run_now()
    running = start_all()
    spread(first, 4)
    counts = []
    for _ in range(20):
        clock.advance(seconds=1)
        waiters.grant_due()
        running += start_all()
        counts.append(len(running))
        for each in running:
            end(each)
        running = []
    assert (max(counts), statuses()) == (most, ["succeeded"] * 2)
    assert not Place.objects.exists()


def test_a_process_goes_on_to_the_next_part_only_through_the_gate_and_a_cancel_frees_all_places(clock):
    define(concurrency=1, rate="3/h")
    spread(claim(run := run_now()), 5)
    [first] = start_all()
    second = end(first, engine.claimant())
    assert second.part
    assert end(second, engine.claimant()) is None
    operations.cancel(run.id, actor="test")
    reaping.reap()
    assert statuses() == ["cancelled"]
    assert not Place.objects.exists()


@pytest.mark.parametrize("policies", [{"concurrency": {"limit": 2, "per": "shop"}}, {"locks": {"bank": 2}}])
def test_competing_processes_never_exceed_a_limit_and_leave_no_run_waiting(db, vendor, policies):
    if vendor == "sqlite":
        pytest.skip("has one writer at a time")
    define(overlap="allow", **policies)
    engine.execute(run_now())  # The first use of places creates their mutex.
    steadybeat.enqueue_many("job", [{"shop": number % 2} for number in range(80)])
    active, peaks, errors, mutex = Counter(), [], [], threading.Lock()

    def work():
        claims = []
        while not errors and (claims or Run.objects.filter(status=Status.QUEUED).exists()):
            tenants = Counter(each.run.parameters["shop"] if "concurrency" in policies else 0 for each in claims)
            with mutex:
                active.update(tenants)
                peaks.append(max(active.values(), default=0))
            time.sleep(0.002)
            with mutex:
                active.subtract(tenants)
            ended = [Ended(each, Outcome(Status.SUCCEEDED)) for each in claims]
            claims = engine.puller().exchange(ended, engine.claimant(), 2).claims
            if not claims:
                waiters.grant_due()
                claims = list(filter(None, map(claim, Run.objects.filter(stage=Stage.UNSENT)[:1])))

    def guarded():
        try:
            work()
        except Exception as error:
            errors.append(error)
        connections.close_all()

    threads = [threading.Thread(target=guarded, daemon=True) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (errors, set(statuses())) == ([], {"succeeded"})
    assert max(peaks) <= 2
    assert not Place.objects.exists()
