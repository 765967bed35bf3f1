"""Django's contract for a backend, with this process as the worker."""

import sys
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.test import override_settings
from django.test.utils import CaptureQueriesContext

import steadybeat
from steadybeat.django_tasks import Backend, finding
from steadybeat.executors.jobs.redaction import mask_secrets
from steadybeat.executors.registry import registry
from steadybeat.executors.runtime.runner import Runner
from steadybeat.ledger import operations
from steadybeat.ledger.bridge import policies
from steadybeat.ledger.models import Origin, Run
from steadybeat.pools import RunFailedError
from steadybeat.tasks.execution.active_run import ActiveRun
from steadybeat.tasks.execution.parts import new_buffer
from tests.support import engine
from tests.support.console import Page, client_for

HOST = "tests.projects.task_host"


def work(queue="default"):
    while claims := engine.pull(queue=queue):
        [claim] = claims
        executor = registry.executors[claim.job.executor]
        active = ActiveRun(claim)
        with closing(new_buffer(executor, claim)) as buffer:
            outcome, _ = Runner(active.run, active).execute_run(executor, claim.job.policy, buffer)
        engine.finishing.report_outcome(claim.run, outcome)


def finished(result):
    work()
    result.refresh()
    return result


def define(task, **keys):
    return engine.define(task.module_path, executor=task.module_path, origin=Origin.FILE, **keys)


@pytest.fixture
def signals(library):
    """The name of each signal that is sent, with its result's status."""
    sent = []
    names = {getattr(library.signals, f"task_{name}"): name for name in ("enqueued", "started", "finished")}

    def receive(signal, sender, task_result, **_):
        sent.append((names[signal], task_result.status, len(task_result.errors), sender))

    for signal in names:
        signal.connect(receive)
    yield sent
    for signal in names:
        signal.disconnect(receive)


@pytest.mark.every_database
@pytest.mark.parametrize("name", ["echo", "echo_async"])
def test_result_follows_a_call_from_ready_to_successful(tasks, library, signals, name):
    task = getattr(tasks, name)
    result = task.enqueue((1, b"two"), "${secret:PATH}", text="\0é", big=2**70)
    call = [[[1, "two"], "${secret:PATH}"], {"text": "\0é", "big": 2**70}]
    assert [result.args, result.kwargs] == call
    assert task.get_result(result.id) == result
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
    Run.objects.all().delete()
    signals.clear()

    result = finished(task.enqueue("${secret:PATH}", two=[3]))
    assert result.return_value == [["${secret:PATH}"], {"two": [3]}]
    assert (result.worker_ids, result.errors) == (["worker"], [])
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    done = library.status("SUCCESSFUL")
    assert signals == [
        ("enqueued", "READY", 0, Backend),
        ("started", "RUNNING", 0, Backend),
        ("finished", done, 0, Backend),
    ]


def test_async_calls_and_unknown_ids(tasks, library):
    result = async_to_sync(tasks.echo.aenqueue)(1)
    assert async_to_sync(tasks.echo.aget_result)(result.id) == result
    with pytest.raises(Exception, match="Task does not match"):
        tasks.hang.get_result(result.id)
    engine.define()
    for unknown in ("123", 123, "", None, uuid.uuid4(), engine.run_now().id):
        with pytest.raises(library.TaskResultDoesNotExist):
            tasks.echo.get_result(unknown)


def test_rollback_leaves_nothing_and_a_later_call_takes_one_statement_or_two(tasks, library):
    with transaction.atomic():
        result = tasks.echo.enqueue()
        transaction.set_rollback(True)
    with pytest.raises(library.TaskResultDoesNotExist):
        result.refresh()
    assert finished(tasks.echo.enqueue()).is_finished
    with CaptureQueriesContext(connection) as queries:
        tasks.echo.enqueue()
    assert len(queries) <= 2


@pytest.mark.parametrize(
    ("how", "kind", "message"),
    [
        ("raise", "ShopError", "ShopError: out of stock"),
        ("exit", "SystemExit", "sys.exit(0)"),
        ("object", "TypeError", "Unsupported type"),
        *((how, "ValueError", "cannot be stored whole") for how in ("large", "nan", "nul")),
    ],
)
def test_failure_has_its_class_and_traceback(tasks, caplog, how, kind, message):
    result = finished(tasks.fail.enqueue(how))
    [error] = result.errors
    assert (result.status, error.exception_class.__name__) == ("FAILED", kind)
    assert message in error.traceback
    assert "do_execute" not in error.traceback
    assert [bool(record.exc_info) for record in caplog.records if "state=FAILED" in record.getMessage()] == [True]


def test_retries_are_attempts_of_one_result(tasks, library, signals):
    define(tasks.flaky, retry={"attempts": 3, "delay": 0})
    result = finished(tasks.flaky.enqueue(2))
    assert (result.return_value, result.attempts) == ([result.id, 2], 3)
    assert [error.traceback[-10:] for error in result.errors] == ["attempt 1\n", "attempt 2\n"]
    assert result.started_at < result.last_attempted_at
    ends = [(status, errors) for name, status, errors, _ in signals if name == "finished"]
    assert ends == [("READY", 1), ("READY", 2), (library.status("SUCCESSFUL"), 2)]
    assert finished(tasks.flaky.enqueue(3)).status == signals[-1][1] == "FAILED"


def test_cancelled_call_has_failed_and_says_why(tasks):
    result = tasks.echo.enqueue()
    operations.cancel(result.id, actor="ann")
    [error] = finished(result).errors
    assert (result.status, result.attempts, error.exception_class) == ("FAILED", 0, RunFailedError)
    assert "ann" in error.traceback


def test_deferred_calls_wait_and_higher_priorities_go_first(tasks, clock):
    later = tasks.echo.using(run_after=clock.now + timedelta(days=3), priority=100).enqueue()
    low, high = (tasks.echo.using(priority=priority).enqueue() for priority in (-100, 1.0))
    assert tasks.echo.get_result(later.id) == later
    assert [str(run.id) for run in engine.drain()] == [high.id, low.id]
    clock.advance(days=3, seconds=1)
    assert finished(later).is_finished
    assert finished(tasks.echo.using(run_after=datetime(2000, 1, 1, tzinfo=UTC)).enqueue()).is_finished


def test_each_call_goes_to_its_queue_with_the_policies_of_the_task(tasks):
    path = tasks.send_mail.module_path
    tasks.send_mail.enqueue()
    moved = tasks.send_mail.using(queue_name="urgent", backend="default").enqueue()
    assert moved.task.get_result(moved.id) == moved
    assert [run.job_id for run in engine.drain("mail")] == [engine.job(path).pk]
    assert [str(run.id) for run in engine.drain("urgent")] == [moved.id]

    assert define(tasks.send_mail, schedule="@daily", timeout="5s").policy.queue == "mail"
    tasks.send_mail.using(queue_name="urgent").enqueue()
    other = engine.job(f"{path}@urgent")
    assert (other.schedule, other.policy.queue, other.policy.timeout.seconds) == ("manual", "urgent", 5)

    policies.set_policies(f"{path}@urgent", {"timeout": None}, actor="ann")
    tasks.send_mail.using(queue_name="urgent").enqueue()
    assert engine.job(f"{path}@urgent").policy.timeout is None


def test_call_follows_a_queue_that_changed_in_the_code_unless_a_person_moved_the_job(tasks):
    tasks.send_mail.enqueue()
    job = engine.job(tasks.send_mail.module_path)
    spec = job.spec.model_copy(update={"queue": "as-in-the-last-release"})
    engine.saving.save_jobs([spec], origin=Origin.FIRST_USE, actor="test")
    steadybeat.enqueue(job.name)  # So that this process knows the job as a newly started one would.
    result = tasks.send_mail.enqueue()
    assert [str(run.id) for run in engine.drain("mail")] == [result.id]

    policies.set_policies(job.name, {"queue": "slow"}, actor="ann")
    result = tasks.send_mail.enqueue()
    assert result.id in [str(run.id) for run in engine.drain("slow")]


def test_the_job_for_another_queue_has_the_team_of_the_task_until_it_is_given_its_own(tasks):
    path = tasks.send_mail.module_path
    urgent = tasks.send_mail.using(queue_name="urgent")
    urgent.enqueue()
    assert policies.set_policies(path, {"team": "finance"}, actor="ann").is_as_first_made
    urgent.enqueue()
    assert engine.job(f"{path}@urgent").team == "finance"
    policies.set_policies(f"{path}@urgent", {"team": "support"}, actor="ann")
    urgent.enqueue()
    assert engine.job(f"{path}@urgent").team == "support"


def test_arguments_are_settings_however_they_are_passed(tasks):
    job = define(tasks.sync_shop, settings={"days": 30}, concurrency={"limit": 1, "per": "shop"})
    results = [tasks.sync_shop.enqueue(7), tasks.sync_shop.enqueue(shop=7), tasks.sync_shop.enqueue(8, 1)]
    runs = engine.runs(job.name)
    assert runs[0].line == runs[1].line != runs[2].line
    assert mask_secrets(job.executor, runs[0].parameters) == {"shop": 7, "*": ["shop"]}
    assert [finished(each).return_value for each in results] == [[7, 30], [7, 30], [8, 1]]
    keyed = steadybeat.enqueue(job.name, {"shop": 9}, key=9)
    assert finished(tasks.sync_shop.get_result(keyed.id)).return_value == [9, 30]
    with pytest.raises(ValueError, match='did you mean "shop"'):
        define(tasks.sync_shop, concurrency={"limit": 1, "per": "shpo"})


def test_console_shows_a_call_runs_it_again_and_offers_its_arguments(tasks):
    result = finished(tasks.flaky.enqueue(1))
    client = client_for("admin")
    assert "ShopError: attempt 1" in Page(client.get(f"/runs/{result.id}/")).text
    client.post(f"/runs/{result.id}/again/")
    assert (finished(result).return_value, result.attempts) == ([result.id, 1], 2)

    job = engine.job(tasks.flaky.module_path)
    form = Page(client.get(f"/jobs/{job.pk}/run/")).form
    assert [name for name in form if name.startswith("settings.")] == ["settings.failures"]
    client.post(f"/jobs/{job.pk}/run/", form | {"settings.failures": "0"})
    assert engine.runs(job.name)[-1].parameters == {"failures": 0}


def test_unusual_functions_get_their_arguments(tasks):
    assert finished(tasks.decorated.enqueue(5)).return_value == ["ann", 5]
    assert finished(tasks.Orders.close.enqueue()).return_value == "closed"
    assert finished(tasks.odd_names_later.enqueue(1, 2, _private=3, model_config=4)).return_value == [1, 2, 3, 4]
    run = steadybeat.enqueue(tasks.odd_names_later.module_path, {"first": 1, "json": 2})
    assert finished(tasks.odd_names_later.get_result(run.id)).return_value == [1, 2, 0, None]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([], {}, "shop"),
        ([1], {"dais": 1}, 'did you mean "days"'),
        ([1, 2, 3], {}, "too many"),
        ([1], {"shop": 1}, "two values"),
        ([1], {"*": 1}, "cannot be named"),
        ([datetime.now(UTC)], {}, "Unsupported type"),
        (["x" * 70_000], {}, "64 KB"),
    ],
)
def test_bad_arguments_raise_in_the_caller(tasks, args, kwargs, message):
    with transaction.atomic():
        with pytest.raises((ValueError, TypeError), match=message):
            tasks.sync_shop.enqueue(*args, **kwargs)
        assert not Run.objects.exists()


def test_invalid_tasks_and_settings_are_named(tasks, library):
    for changes, message in [
        ({"queue_name": "two words"}, "queue name"),
        ({"queue_name": "other", "backend": "strict"}, "not valid for backend"),
        ({"run_after": datetime(2030, 1, 1)}, "aware"),
        ({"priority": 101}, "between"),
    ]:
        with pytest.raises(library.InvalidTask, match=message):
            tasks.echo.using(**changes)
    with pytest.raises(library.InvalidTask, match="No worker could find"):
        library.base.task(work).enqueue()

    assert library.backends["default"].check() == []
    faulty = Backend("other", {"QUEUES": ["a b"], "OPTIONS": {"retries": 3}})
    assert ["queue name" in each.msg or "no OPTIONS" in each.msg for each in faulty.check()] == [True, True]
    with override_settings(INSTALLED_APPS=[]):
        assert "INSTALLED_APPS" in faulty.check()[0].msg


@pytest.mark.parametrize(
    "path",
    [f"{HOST}.not_tasks.wipe", f"{HOST}.not_tasks.x.y", f"{HOST}.tasks._with_user", "os.system", "this.s", "a..b"],
)
def test_job_cannot_name_or_import_other_code(tasks, path):
    with pytest.raises(ValueError, match="no executor"):
        engine.define(executor=path)
    assert finding.find(path) is None
    assert not {f"{HOST}.not_tasks", "this"} & sys.modules.keys()


def test_a_task_that_is_given_in_place_of_its_path_is_told_what_to_write(tasks):
    path = tasks.echo.module_path
    with pytest.raises(TypeError, match=rf'call echo\.enqueue.*"{path}"'):
        steadybeat.enqueue(tasks.echo)
    with pytest.raises(TypeError, match=f'executor="{path}"'):
        steadybeat.save_job("job", executor=tasks.echo, schedule="manual")

    class Shop(steadybeat.Scheduler):
        name = "shop"

    with pytest.raises(ValueError, match=rf'call\("{path}"\)'):
        Shop().task("t").call(tasks.echo)
    assert Shop().task("t").call(path).manual().spec().executor == path
