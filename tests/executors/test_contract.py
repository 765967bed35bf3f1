"""The executor contract, without a database."""

import asyncio
import itertools
import logging
import os
import subprocess
import sys
import threading
from datetime import date
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, SecretStr

from steadybeat import Executor
from steadybeat.executors import loading
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.outcome import OUTPUT_LIMIT
from steadybeat.executors.registry import LoadError, Registry, registry
from tests.support.bodies_in_process import Notes, execute


def outcome_of(notes=None, **methods):
    return execute(type("Made", (Executor,), methods), {}, notes)


def test_do_execute_may_be_plain_or_async():
    async def later(self, run):
        await asyncio.sleep(0)
        return 2

    assert outcome_of(do_execute=lambda self, run: 1).output == 1
    assert outcome_of(do_execute=later).output == 2


def test_an_exception_is_a_failure_whose_traceback_starts_in_the_body():
    def divide(self, run):
        return 1 / 0

    outcome = outcome_of(do_execute=divide)
    assert (outcome.status, outcome.reason, outcome.output) == ("failed", "ZeroDivisionError: division by zero", None)
    assert outcome.error.splitlines()[1].endswith("in divide")


def test_exiting_or_yielding_is_a_failure_too():
    assert outcome_of(do_execute=lambda self, run: sys.exit(3)).reason == "SystemExit: 3"
    assert "never ran" in outcome_of(do_execute=lambda self, run: (yield)).reason


@pytest.mark.parametrize(
    ("method", "status", "reason"),
    [
        (lambda self, run: run.succeeded(), "succeeded", ""),
        (lambda self, run: (run.succeeded(), run.errored("no stock")), "failed", "no stock"),
        (lambda self, run: (run.succeeded(), 1 / 0), "failed", "ZeroDivisionError"),
        (lambda self, run: run.progressing(), "failed", "returned without a verdict"),
    ],
)
def test_with_execute_the_verdict_at_its_return_counts(method, status, reason):
    outcome = outcome_of(execute=method)
    assert outcome.status == status
    assert reason in outcome.reason


def test_an_error_reported_from_do_execute_is_not_turned_into_a_success():
    outcome = outcome_of(do_execute=lambda self, run: run.errored("no stock") or {"sent": 1})
    assert (outcome.status, outcome.reason, outcome.output) == ("failed", "no stock", {"sent": 1})
    assert outcome_of(do_execute=lambda self, run: run.succeeded(3)).output == 3


def test_the_reason_of_an_exception_group_is_its_first_member():
    def fail(self, run):
        raise ExceptionGroup("outer", [ExceptionGroup("inner", [ValueError("no stock")])])

    assert outcome_of(do_execute=fail).reason == "ValueError: no stock"


def test_a_validator_that_breaks_is_a_problem_of_the_job():
    class Broken(Executor):
        type = "broken"
        do_execute = print

        class Settings(BaseModel):
            region: Annotated[str, AfterValidator(lambda region: {}[region])]

    with (
        registry.temporarily_registered(Broken),
        pytest.raises(InvalidJobError, match=r"raised KeyError \(.*test_contract"),
    ):
        parse_job({"name": "job", "executor": "broken", "schedule": "manual", "settings": {"region": "eu"}})


def test_an_unknown_key_that_resembles_none_gets_the_list():
    with pytest.raises(InvalidJobError, match="the keys are: attempts, delay"):
        parse_job({"name": "job", "executor": "noop", "schedule": "manual", "retry": {"count": 3}})


def circular():
    looped = []
    looped.append(looped)
    return looped


@pytest.mark.parametrize(
    ("output", "stored"),
    [
        ({"a\0": "b\0", 1: b"\xff"}, {"a␀": "b␀", "1": "\\xff"}),
        ([float("nan"), date(2027, 1, 1), {1}, "\ud800"], ["nan", "2027-01-01", [1], "\\ud800"]),
        (itertools.count(), "count(0)"),
        (Ellipsis, "Ellipsis"),
        (circular(), "[list output could not be recorded: RecursionError]"),
        (10**5000, "[int output could not be recorded: ValueError]"),
    ],
    ids=["nul", "not json", "endless", "object", "circular", "huge number"],
)
def test_output_that_cannot_be_stored_does_not_fail_the_run(output, stored):
    outcome = outcome_of(do_execute=lambda self, run: output)
    assert (outcome.status, outcome.output) == ("succeeded", stored)


def test_large_output_is_cut_with_a_mark():
    output = outcome_of(do_execute=lambda self, run: "x" * 10**6).output
    assert len(output) <= OUTPUT_LIMIT
    assert "characters cut" in output


def test_logging_reaches_the_run_also_from_its_threads():
    def log(self, run):
        logging.getLogger("shop").warning("from the %s", "body")
        thread = threading.Thread(target=logging.warning, args=["from a thread"])
        thread.start()
        thread.join()

    outcome_of(do_execute=log, notes=(notes := Notes()))
    logging.getLogger("shop").warning("afterwards")
    assert notes == ["from the body", "from a thread"]


def test_secrets_are_resolved_and_masked_everywhere(monkeypatch, caplog):
    class Leaky(Executor):
        class Settings(BaseModel):
            token: str
            password: SecretStr

        def do_execute(self, run):
            text = f"{run.settings.token} {run.settings.password.get_secret_value()!r}"
            run.note(text)
            logging.getLogger("shop").warning("%s", text)
            run.errored(ValueError(text), output={text: [text]})

        execute = do_execute

    monkeypatch.setenv("STEADYBEAT_SECRET_API", "s3cr3t")
    outcome = execute(Leaky, {"token": "Bearer ${secret:API}", "password": "hun\\ter2"}, notes := Notes())
    masked = "Bearer ******** '********'"
    assert (notes, outcome.output, outcome.reason) == ([masked] * 2, {masked: [masked]}, f"ValueError: {masked}")
    assert "s3cr3t" not in caplog.text + outcome.error
    assert "STEADYBEAT_SECRET_GONE is not set" in execute(Leaky, {"token": "${secret:GONE}"}).reason


def test_two_executors_with_one_type_are_both_named():
    registry = Registry()
    first, second = (type(name, (Executor,), {"type": "same", "do_execute": print}) for name in ("First", "Second"))
    registry.register(first)
    with pytest.raises(LoadError, match=r'type "same": \S+First and \S+Second'):
        registry.register(second)


def test_a_job_names_its_executor_by_type_or_by_the_path_of_a_loaded_class():
    job = {"name": "job", "schedule": "manual"}
    assert parse_job(job | {"executor": "tests.support.executors.Probe"}).executor == "probe"
    with pytest.raises(InvalidJobError, match=r'no executor "subprocess\.Popen"'):
        parse_job(job | {"executor": "subprocess.Popen"})


def test_every_mistake_in_a_job_is_reported_at_once():
    job = {
        "name": "nightly",
        "executor": "probe",
        "schedule": "0 25 * * *",
        "timout": "1m",
        "retry": {"dealy": 1},
        "settings": {"seconds": "soon", "gat": ""},
    }
    with pytest.raises(InvalidJobError) as raised:
        parse_job(job)
    assert sorted(problem.message for problem in raised.value.problems) == [
        'schedule "0 25 * * *": hour 25 is outside 0-23',
        "settings.seconds: must be a number",
        'unknown key "retry.dealy"; did you mean "delay"?',
        'unknown key "settings.gat"; did you mean "gate"?',
        'unknown key "timout"; did you mean "timeout"?',
    ]


def test_a_file_keeps_its_name_unless_that_means_something_else(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    for name in ("json", "some_jobs"):
        (tmp_path / f"{name}.py").write_text("value = 1")
    *_, shadowing, ordinary = loading.import_sources([str(tmp_path / "json.py"), str(tmp_path / "some_jobs.py")])
    assert (shadowing.value, ordinary.__name__) == (1, "some_jobs")
    assert hasattr(sys.modules["json"], "dumps")


def test_a_module_that_fails_to_import_is_named_with_the_line(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "broken.py").write_text("\nimport no_such_thing")
    with pytest.raises(LoadError, match=r"No module named 'no_such_thing' \(.*broken.py, line 2\)"):
        loading.import_sources([str(tmp_path / "broken.py")])


def test_importing_the_package_needs_neither_settings_nor_django_nor_celery():
    code = "import steadybeat, sys; steadybeat.preview('@daily'); assert not {'django', 'celery'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, env={"PYTHONPATH": os.pathsep.join(sys.path)})


def test_strict_settings_still_take_their_values_from_json():
    class Strict(Executor):
        class Settings(BaseModel, strict=True):
            day: date

        def do_execute(self, run):
            return run.settings.day.year

    assert execute(Strict, {"day": "2027-01-31"}).output == 2027
