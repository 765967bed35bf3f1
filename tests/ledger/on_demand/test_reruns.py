"""Manual runs with parameters, what a run shows of them, and running it again."""

from dataclasses import dataclass

import pytest
from pydantic import SecretStr

import steadybeat
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.ledger import nodes, operations, queries, revisions
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Change, Node, NodeKind, Revision, Run, Status
from steadybeat.ledger.on_demand import reruns
from steadybeat.ledger.on_demand.run_details import run_detail
from steadybeat.ledger.upkeep import pruning
from tests.support import engine
from tests.support.billing import Bill, bill  # noqa: F401
from tests.support.clock import at
from tests.support.repeats import again

pytestmark = pytest.mark.usefixtures("bill")


def define(schedule="manual", settings=None, **fields):
    return engine.define("job", schedule, "bill", settings=settings or {"customer": 1}, **fields)


def run_now(**options):
    return operations.run_now("job", actor="test", **options)


def shown(run):
    return run_detail(queries.get_run(run.id), engine.job())


def identity(run):
    run = queries.get_run(run.id)
    return run.parameters, run.scheduled_for or run.requested_at, run.idempotency_key(run.job)


def test_bad_or_missing_settings_create_nothing():
    engine.define("job", "manual", "bill")
    for settings, problem in [(None, "customer is required"), ({"custmer": 1}, 'did you mean "customer"')]:
        with pytest.raises(InvalidJobError, match=problem):
            run_now(settings=settings)
    assert not engine.runs()


def test_idempotency_key_gives_the_same_run_only_for_the_same_parameters():
    define()
    first = run_now(settings={"customer": 2, "zip": "1"}, idempotency_key="k")
    assert run_now(settings={"zip": "1", "customer": 2}, idempotency_key="k") == first
    for other in ({}, {"settings": {"customer": 3}}, {"settings": first.parameters, "scheduled_for": first.created_at}):
        with pytest.raises(RefusedError, match="other parameters"):
            run_now(**other, idempotency_key="k")
    assert Change.objects.get(action="ran").detail == {"run": str(first.id), "parameters": "customer, zip"}


def test_secret_parameter_is_stored_whole_and_shown_masked():
    @dataclass
    class Login:
        password: SecretStr

    define(overlap="allow")
    given = Bill.Settings(customer=2, pin="hunter2-hunter2")
    for run in (run_now(settings=given), steadybeat.enqueue("job", given)):
        assert queries.get_run(run.id).parameters == {"customer": 2, "pin": "hunter2-hunter2"}
        assert shown(run)["parameters"] == shown(run)["settings"] == {"customer": 2, "pin": "********"}
    with pytest.raises(InvalidJobError, match="zip: holds a secret"):
        run_now(settings={"zip": SecretStr("hunter2-hunter2")})
    engine.define("free")
    run = operations.run_now("free", actor="test", settings={"login": Login(SecretStr("hunter2"))})
    assert run.parameters == {"login": {"password": "hunter2"}}
    assert "hunter2" not in str(run_detail(run, engine.job("free")))


@pytest.mark.every_database
def test_run_for_a_time_leaves_that_slot_alone_and_its_retries_keep_the_time(clock):
    clock.set("00:10")
    slot = define("@hourly", retry={"attempts": 2, "delay": "1s"}).next_run_at
    first = run_now(settings={"customer": 2}, scheduled_for=slot)
    engine.tick_and_execute(Status.FAILED)
    clock.advance(seconds=30)
    [retry] = engine.tick_and_execute()
    assert identity(retry) == identity(first)
    assert identity(first)[1] == slot
    clock.advance(seconds=(slot - clock.now).total_seconds())
    [scheduled] = engine.tick_and_execute()
    assert (scheduled.trigger, scheduled.attempt, scheduled.scheduled_for) == ("schedule", 1, slot)
    assert identity(scheduled)[2] != identity(first)[2]


@pytest.mark.every_database
def test_run_shows_the_settings_of_its_start_until_it_is_pruned(clock):
    runs = []
    for number in (1, 2, 3):
        define(settings={"customer": number, "pin": f"secret-{number}"})
        define(settings={"customer": number, "pin": f"secret-{number}"}, description="only this has changed")
        runs.append(run_now(settings={"zip": "z"}))
        engine.tick_and_execute()
        clock.advance(hours=2)
    assert [shown(run)["settings"] for run in runs] == [
        {"customer": n, "pin": "********", "zip": "z"} for n in (1, 2, 3)
    ]
    assert [shown(run)["job_changed"] for run in runs] == [True, True, False]
    assert "secret" not in str(list(Revision.objects.values()))
    Run.objects.filter(pk=runs[0].id).delete()
    Run.objects.filter(pk=runs[1].id).delete()
    revisions.prune(engine.job())
    assert Revision.objects.count() == 1
    operations.delete("job", actor="test")
    for _ in range(3):
        clock.advance(hours=1)
        pruning.prune()
    assert not Revision.objects.exists()


@pytest.mark.every_database
@pytest.mark.parametrize("time", [None, "2020-01-01 00:00"])
def test_failed_manual_run_keeps_its_identity_and_a_successful_one_only_its_parameters(clock, time):
    define()
    first = run_now(settings={"customer": 2}, scheduled_for=time and at(time))
    engine.tick_and_execute(Status.FAILED)
    clock.advance(hours=1)
    second = again(first)
    assert (second.attempt, identity(second)) == (2, identity(first))
    engine.tick_and_execute()
    assert again(first) == second
    third = again(second)
    assert [a == b for a, b in zip(identity(third), identity(first), strict=True)] == [True, False, False]


def test_failed_cycle_of_a_second_delay_job_keeps_its_identity(clock):
    define("delay 10s")
    clock.advance(seconds=10)
    [failed] = engine.tick_and_execute(Status.FAILED)
    assert identity(again(failed)) == identity(failed)
    assert [run.attempt for run in engine.tick_and_execute()] == [2]
    assert engine.job().next_run_at


def test_run_whose_retry_is_under_way_is_not_run_again():
    define(retry={"attempts": 2})
    first = run_now()
    engine.tick_and_execute(Status.FAILED)
    with pytest.raises(RefusedError, match="under way"):
        again(first)


def test_edit_of_the_settings_has_to_be_accepted():
    define()
    first = run_now()
    engine.tick_and_execute(Status.FAILED)
    define(settings={"customer": 5})
    with pytest.raises(reruns.JobChangedError):
        again(first)
    assert len(engine.runs()) == 1
    assert shown(again(first, even_if_changed=True))["settings"] == {"customer": 5}


@pytest.mark.every_database
def test_enqueued_run_is_enqueued_again_under_its_key():
    define()
    first = steadybeat.enqueue("job", {"customer": 2}, key="k", priority=3)
    engine.end_pulled(engine.pull(), Status.FAILED)
    steadybeat.enqueue("job", {"customer": 3}, key="k")
    with pytest.raises(RefusedError, match="same key is waiting"):
        again(first)
    under_way = engine.pull()
    second = again(first)
    assert (second.trigger, second.status, second.enqueue_priority) == ("enqueued", "queued", 3)
    assert steadybeat.enqueue("job", key="k").id == str(second.id)
    engine.end_pulled(under_way)
    assert engine.drain() == [second]
    assert identity(second) == identity(first)


@pytest.mark.parametrize("limit", [{"concurrency": 1}, {"rate": "1/m", "overlap": "allow"}])
def test_enqueued_run_names_the_limit_that_holds_it_back(clock, limit):
    define(**limit)
    runs = [steadybeat.enqueue("job") for _ in range(3)]
    engine.pull(room=3)
    assert [next(iter(limit)) in shown(run)["waiting"] for run in runs[1:]] == [True, True]


def test_enqueued_run_says_why_it_waits(clock):
    define(queue="slow")
    first, second, third = (steadybeat.enqueue("job", delay="1h") for _ in range(3))
    assert shown(third)["waiting"] == f"It is due at {shown(third)['ready_at']}."
    clock.advance(hours=2)
    assert "no beat" in shown(third)["waiting"]
    engine.pull(queue="other")
    assert "no worker is alive" in shown(third)["waiting"]
    nodes.report_alive(Node(role=NodeKind.WORKER, name="a", queues=["other"]))
    assert "no worker serves the queue “slow”" in shown(third)["waiting"]
    nodes.report_alive(Node(role=NodeKind.WORKER, name="b", queues=["slow"]))
    assert "waits for a worker" in shown(third)["waiting"]
    engine.pull(room=3, queue="slow")
    assert shown(first)["waiting"] is None
    assert "earlier runs" in shown(second)["waiting"]
    assert "behind a run that cannot start yet: waiting for its turn" in shown(third)["waiting"]
    operations.pause("job", actor="test")
    assert "resumed" in shown(third)["waiting"]
