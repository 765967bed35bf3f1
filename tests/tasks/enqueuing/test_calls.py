"""What `enqueue` accepts and refuses, and callers that compete."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from threading import Barrier, Event
from typing import Annotated

import pytest
from asgiref.sync import async_to_sync
from celery import Celery
from django import db as django_db
from django.db import connection, transaction
from pydantic import AfterValidator, BaseModel, Field

import steadybeat
from steadybeat import cancel_enqueued, enqueue, enqueue_many
from steadybeat.executors.registry import registry
from steadybeat.ledger import operations
from steadybeat.ledger.enqueued import admission
from steadybeat.ledger.enqueued.sweeping import Sweeper
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.models import Job, Run
from steadybeat.ledger.runs import claiming
from steadybeat.ledger.transaction import transaction as ledger_transaction
from steadybeat.pools import DeadlockError, RunFailedError
from tests.support import engine
from tests.support.engine import define, drain, job, runs


class Receipt(steadybeat.Executor):
    type = "receipt"

    class Settings(BaseModel):
        order: int
        note: str = ""

    def do_execute(self, run):
        pass


@Celery(set_as_current=False).task(name="shop.add", shared=False)
def add(a, b=0):
    pass


def in_threads(count, function):
    barrier = Barrier(count)

    def call(number):
        barrier.wait()
        try:
            return function(number)
        finally:
            django_db.connections.close_all()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": "soon"}, 'delay "soon"'),
        ({"delay": -1}, 'delay "-1"'),
        ({"delay": 1, "at": datetime(2030, 1, 1, tzinfo=UTC)}, "only one of"),
        ({"at": datetime.fromisoformat("2030-01-01")}, "no time zone"),
        ({"at": "2030-01-01"}, "must be a datetime"),
        ({"at": datetime.max.replace(tzinfo=UTC)}, "before the year"),
        ({"debounce": "1s"}, "needs a key"),
        ({"key": ""}, "1 to 1,000 characters"),
        ({"key": ("a", 1)}, "not tuple"),
        ({"priority": 101}, "from -100 to 100"),
        ({"priority": "high"}, "from -100 to 100"),
    ],
)
def test_a_bad_option_is_named(db, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        enqueue(Receipt, {"order": 1}, **options)
    assert not Job.objects.exists()


@pytest.mark.every_database
def test_bad_settings_add_nothing_and_leave_the_transaction_usable(db):
    cases = [
        (Receipt, {}, "settings.order is required"),
        (Receipt, {"order": "${secret:X}"}, "settings.order: must be a whole number"),
        (Receipt, {"order": 1, "nte": ""}, 'did you mean "note"'),
        (Receipt, {"order": 1, "note": "x" * 70_000}, "over the limit of 64 KB"),
        (Receipt, {"order": object()}, "Unable to serialize"),
        (Receipt, {"order": 1, "note": "\ud800"}, "settings"),
        (Receipt, [1], "must be a mapping"),
        (add, {"a": 1}, "the keys are: args, kwargs, options"),
        (add, {"args": [1, 2, 3]}, "too many positional arguments"),
        (add, {"args": [1], "options": {"countdown": 5}}, "use enqueue's delay"),
    ]
    with transaction.atomic():
        for target, settings, message in cases:
            with pytest.raises(ValueError, match=message):
                enqueue(target, settings)
        assert not Job.objects.exists()
        enqueue(Receipt, Receipt.Settings(order=1, note="\0 ' %s \N{SNOWMAN}"), key="\0 ' %s")
        with pytest.raises(ValueError, match=r"order is required \(in item 600"):
            enqueue_many(Receipt, [{"order": 1}] * 600 + [{}])
    assert [run.parameters for run in runs("receipt")] == [{"order": 1, "note": "\0 ' %s \N{SNOWMAN}"}]


def test_an_instance_of_the_settings_arrives_as_it_is_or_is_refused(db):
    class Mail(steadybeat.Executor):
        type = "mail"

        class Settings(BaseModel):
            cc: list[str] = []
            ref: uuid.UUID = Field(default_factory=uuid.uuid4)
            sender: str = "default"
            cents: Annotated[int, AfterValidator(lambda euros: euros * 100)] = 0
            hidden: str = Field("", exclude=True)

        def do_execute(self, run):
            pass

    settings = Mail.Settings()
    settings.cc.append("boss")
    enqueue(Mail, settings)
    assert runs("mail")[0].parameters == {"cc": ["boss"], "ref": str(settings.ref)}
    for name, value in [("cents", 5), ("hidden", "x")]:
        with pytest.raises(ValueError, match=f"{name} of this Settings would not stay the same"):
            enqueue(Mail, Mail.Settings(**{name: value}))


def test_a_target_that_cannot_be_enqueued_says_why(db):
    define("cycle", schedule="delay 1s")
    define("receipt")
    define("old")
    enqueue("old")
    engine.retire("old")
    define("foreign")
    Job.objects.filter(name="foreign").update(executor="elsewhere")
    for target, error, message in [
        ("cycel", NotFoundError, 'did you mean "cycle"'),
        ("cycle", RefusedError, "second-delay"),
        ("old", RefusedError, "is retired"),
        ("foreign", RefusedError, "STEADYBEAT_MODULES"),
        (Receipt, RefusedError, 'has the executor "noop"'),
        (print, TypeError, "the target must be"),
    ]:
        with pytest.raises(error, match=message):
            enqueue(target, {"order": 1})
    assert (Run.objects.count(), cancel_enqueued(add, key="k")) == (1, 0)


@pytest.mark.every_database
def test_a_job_that_has_changed_since_the_last_call_is_read_again(db):
    define()
    enqueue("job")
    define(expires="1m")
    enqueue("job")
    assert [bool(run.expires_at) for run in runs()] == [False, True]
    operations.delete("job", actor="test")
    with pytest.raises(NotFoundError):
        enqueue("job")
    with transaction.atomic():
        enqueue(Receipt, {"order": 1})
        transaction.set_rollback(True)
    enqueue(Receipt, {"order": 2})
    assert [run.parameters for run in drain()] == [{"order": 2}]


@pytest.mark.every_database
def test_callers_that_compete_get_one_job_and_one_run_for_each_key(db):
    def call(number):
        with transaction.atomic():
            return [enqueue(Receipt, {"order": number}, key=key).id for key in range(5)]

    first, *others = in_threads(4, call)
    assert others == [first] * 3
    assert (Run.objects.count(), job("receipt").policy.overlap) == (5, "allow")


@pytest.mark.parametrize("vendor", ["postgres", "mariadb"])
def test_an_open_transaction_locks_no_job_and_holds_back_only_the_run_of_its_key(db):
    define(overlap="allow")
    enqueue("job", {"n": 1}, key="k")
    enqueue("job", {"n": 2}, key="other")
    with transaction.atomic():
        enqueue("job", key="k")
        enqueue("job", {"n": 3})
        assert in_threads(1, lambda _: [run.parameters for run in drain()]) == [[{"n": 2}]]
        in_threads(1, lambda _: define(overlap="allow", timeout="1m"))
    assert sorted(run.parameters["n"] for run in drain()) == [1, 3]


@pytest.mark.parametrize("vendor", ["mariadb"])
@pytest.mark.parametrize("call", [cancel_enqueued, enqueue])
def test_a_caller_does_not_deadlock_with_a_worker_that_is_claiming_its_keys_run(db, call):
    def claim():
        with ledger_transaction() as txn:
            [run] = txn.lock_all(Run, [uuid.UUID(waiting.id)])
            is_locked.set()
            time.sleep(0.3)  # Nothing shows that the caller waits. If it is slower, it only meets no lock.
            admission.admit(txn, job(), run)
            claiming.start(job(), run, engine.claimant(), txn.now)

    define(overlap="allow")
    waiting = enqueue("job", key="k")
    is_locked = Event()
    _, result = in_threads(2, lambda number: is_locked.wait() and call("job", key="k") if number else claim())
    assert result not in (1, waiting)
    assert waiting.status == "running"


def test_a_limit_per_argument_sees_it_however_it_is_given(db, monkeypatch):
    monkeypatch.setattr(registry, "find_celery_task", lambda name: add)
    define(executor="celery:shop.add", concurrency={"limit": 1, "per": "b"})
    for call in [{"args": [1, 0]}, {"args": [2], "kwargs": {"b": 0}}, {"args": [3]}, {"args": [4, 7]}]:
        enqueue("job", call)
    Sweeper().sweep()
    assert [bool(engine.claim(run)) for run in runs()] == [True, False, False, True]


@pytest.mark.parametrize("vendor", ["postgres"])
def test_the_projects_own_queries_stay_unprepared(db):
    pytest.importorskip("psycopg", reason="psycopg2 prepares nothing")
    define()
    with connection.cursor() as cursor:
        for _ in range(3):
            with transaction.atomic():
                enqueue("job")
                transaction.set_rollback(True)
            enqueue("job")
        cursor.execute("SELECT statement FROM pg_prepared_statements")
        assert [statement.split()[0] for (statement,) in cursor.fetchall()] == ["INSERT"]
    assert (len(runs()), connection.connection.prepare_threshold) == (3, None)


@pytest.mark.parametrize("vendor", ["postgres", "mariadb"])
def test_a_manual_transaction_decides_too(db):
    define()
    enqueue("job", {"n": 0})
    transaction.set_autocommit(False)
    try:
        for n, end in enumerate([transaction.rollback, transaction.commit], 1):
            enqueue("job", {"n": n})
            enqueue("job", {"n": n}, key="k")
            end()
    finally:
        transaction.set_autocommit(True)
    assert [run.parameters["n"] for run in runs()] == [0, 2, 2]


def test_the_handle_follows_its_run(db):
    define()
    with transaction.atomic():
        run = enqueue("job", key="k")
        with pytest.raises(DeadlockError, match="after the transaction"):
            run.get()
    with pytest.raises(TimeoutError, match=run.id):
        run.get(timeout=0.01)
    cancel_enqueued("job", key="k")
    with pytest.raises(RunFailedError, match="cancelled by application code"):
        run.get(timeout=60)


def test_the_async_forms(db):
    async def calls():
        run = await steadybeat.aenqueue("job", {"n": 1}, key="k", delay="1h")
        counts = await steadybeat.aenqueue_many("job", [{}, {}]), await steadybeat.acancel_enqueued("job", key="k")
        with pytest.raises(RunFailedError):
            await run.aget(timeout=60)
        return counts, await run.astatus()

    define()
    assert async_to_sync(calls)() == ((2, 1), "cancelled")
