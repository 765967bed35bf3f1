"""`save_job` and `delete_job`."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from asgiref.sync import async_to_sync
from celery import Celery
from django.db import connection, connections, transaction
from django.test.utils import CaptureQueriesContext
from pydantic import BaseModel, SecretStr

from steadybeat import Executor, adelete_job, asave_job, delete_job, enqueue, save_job, saving
from steadybeat.executors.jobs.limits import Concurrency, Rate
from steadybeat.executors.jobs.policy import AlertRules
from steadybeat.executors.jobs.run_policy import PartPolicy, Retry
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.jobs.steps import StepSpec
from steadybeat.ledger import operations
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Change, Job, Origin, Run
from tests.support import engine
from tests.support.engine import define, drain, job
from tests.support.waiting import wait_for

every_database = pytest.mark.every_database


class Report(Executor):
    type = "report"
    runs_code = True

    class Settings(BaseModel):
        tenant: str
        token: SecretStr | None = None

    def do_execute(self, run): ...


def save(name="job", **keys):
    return save_job(**{"name": name, "executor": "noop", "schedule": "every 1h"} | keys)


@pytest.mark.parametrize(
    ("keys", "model"),
    [
        (saving.JobKeys, JobSpec),
        (saving.StepKeys, StepSpec),
        (saving.RetryKeys, Retry),
        (saving.PartKeys, PartPolicy),
        (saving.AlertKeys, AlertRules),
        (saving.ConcurrencyKeys, Concurrency),
        (saving.RateKeys, Rate),
    ],
)
def test_every_key_of_the_job_model_is_typed(keys, model):
    internal = {"name", "executor", "schedule", "poll"} if model is JobSpec else {"intake"}
    assert set(keys.__annotations__) == set(model.model_fields) - internal


def test_a_timedelta_is_a_fixed_rate(db):
    save(schedule="every 90m")
    assert save(schedule=timedelta(minutes=90)) == "unchanged"


def test_executor_and_settings_may_be_objects(db):
    settings = Report.Settings(tenant="acme", token="hush")
    save(executor=Report, settings=settings, timezone=ZoneInfo("Asia/Tokyo"), timeout=timedelta(minutes=1))
    assert (job().executor, job().settings) == ("report", {"tenant": "acme", "token": "hush"})
    assert (job().origin, job().timezone, job().policy.timeout.seconds) == ("application", "Asia/Tokyo", 60)

    @Celery(set_as_current=False).task(name="shop.add", shared=False)
    def task(number): ...

    assert save(executor=task, settings={"args": (1,)}) == "updated"
    assert (job().executor, job().settings) == ("celery:shop.add", {"args": [1]})
    for wrong in (task.s(1), Report(), print):
        with pytest.raises(TypeError, match="a name, an executor's class or a Celery task"):
            save(executor=wrong)


@every_database
def test_a_rollback_leaves_nothing_nor_does_that_of_a_savepoint(db):
    with transaction.atomic():
        save()
        enqueue("job", {"n": 1})
        with transaction.atomic():
            save("other")
            save(description="changed")
            assert delete_job("job")
            transaction.set_rollback(True)
    with transaction.atomic():
        save("other")
        transaction.set_rollback(True)
    assert list(Job.objects.values_list("name", "description", "version")) == [("job", "", 1)]
    assert list(Change.objects.values_list("actor", "action")) == [("save_job", "created")]
    assert [run.parameters for run in drain()] == [{"n": 1}]


def test_enqueue_does_not_go_by_a_definition_that_was_rolled_back(db):
    save()
    with transaction.atomic():
        save(expires="1s")
        enqueue("job")
        transaction.set_rollback(True)
    save(description="The same version again")
    enqueue("job")
    assert Run.objects.get().expires_at is None


@every_database
def test_bad_input_names_its_cause_and_leaves_the_transaction_usable(db):
    mistakes = {
        "hour 25": {"schedule": "0 25 * * *"},
        'schedule "60": must be text such as .* not int': {"schedule": 60},
        "schedule: a duration cannot be negative": {"schedule": timedelta(hours=-1)},
        "2001": {"schedule": "at 2001-01-01 09:00"},
        'did you mean "timeout"': {"timeuot": 5},
        "settings.tenant is required": {"executor": Report},
        "settings: must be a mapping": {"settings": [1]},
        "settings: Unable to serialize": {"settings": {"a": object()}},
        "needs a type": {"executor": Executor},
        "invisible characters": {"name": "a\0b"},
    }
    with transaction.atomic():
        for message, keys in mistakes.items():
            with pytest.raises(ValueError, match=message):
                save(**keys)
        assert not delete_job("a\0b")
        assert not Job.objects.exists()
        assert save() == "created"


@every_database
def test_saving_again_only_reads_and_an_edit_keeps_the_slot_and_the_pause(db, clock):
    save()
    slot = job().next_run_at
    clock.advance(minutes=10)
    with CaptureQueriesContext(connection) as queries:
        assert save(schedule="every 60m") == "unchanged"
    assert len(queries) == 1
    assert save(description="hourly") == "updated"
    assert job().next_run_at == slot
    operations.pause("job", actor="test")
    save(schedule="every 2h")
    assert job().paused


@every_database
def test_transactions_that_save_one_name_at_once_all_succeed(db):
    def save_in_a_transaction(description):
        try:
            with transaction.atomic():
                return save(description=description)
        finally:
            connections.close_all()

    def waiters():
        query = {
            "postgresql": "SELECT COUNT(*) FROM pg_locks WHERE NOT granted",
            "mysql": "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'INSERT INTO%'",
        }
        with connection.cursor() as cursor:
            cursor.execute(query.get(connection.vendor, "SELECT 3"))
            return cursor.fetchone()[0]

    with ThreadPoolExecutor(3) as pool:
        with transaction.atomic():
            save()
            results = pool.map(save_in_a_transaction, "abc")
            wait_for(lambda: waiters() >= 3)
        assert list(results) == ["updated"] * 3
    assert job().version == 4


@pytest.mark.parametrize("vendor", ["postgres"])
def test_the_callers_transaction_keeps_its_session_settings(db):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        save()
        save(schedule="@daily")
        delete_job("job")
        names = ("idle_in_transaction_session_timeout", "transaction_isolation")
        cursor.execute("SELECT current_setting(%s), current_setting(%s)", names)
        assert cursor.fetchone() == ("0", "serializable")


@every_database
def test_deleting_cancels_waiting_runs_and_frees_the_name(db):
    save()
    enqueue("job")
    enqueue("job", delay="3d", key="k")
    assert [delete_job("job"), delete_job("job")] == [True, False]
    assert list(Run.objects.values_list("status", "cause")) == [("cancelled", "deleted")] * 2
    assert save() == "created"
    enqueue("job", {"n": 1}, key="k")
    assert [run.parameters for run in drain()] == [{"n": 1}]


@pytest.mark.parametrize("origin", [Origin.FILE, Origin.CODE, Origin.BRIDGE, Origin.CONSOLE])
def test_a_job_from_elsewhere_is_left_alone_until_it_is_retired(db, origin):
    define(schedule="every 1h", origin=origin)
    with pytest.raises(ValueError, match=r"this job is defined in .*; change it there"):
        save()
    with pytest.raises(RefusedError, match="remove it there"):
        delete_job("job")
    engine.retire("job")
    assert save() == "created"
    with pytest.raises(ValueError, match="defined in the code that calls save_job"):
        define(origin=origin)


def test_async_forms(db):
    async def calls():
        return [await asave_job("job", executor="noop", schedule="@daily", rate="5/s"), await adelete_job("job")]

    assert async_to_sync(calls)() == ["created", True]
