"""What only code and job files may define."""

import pytest

from steadybeat import Executor
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.registry import registry
from steadybeat.ledger.models import Job, Origin
from tests.support import engine


class Evaluate(Executor):
    type = "evaluate"
    runs_code = True


@pytest.fixture(autouse=True)
def _evaluate(monkeypatch):
    monkeypatch.setitem(registry.executors, Evaluate.type, Evaluate)


@pytest.mark.parametrize(
    ("executor", "settings", "field", "option"),
    [
        ("evaluate", {}, "executor", "COMMANDS"),
        (f"{__name__}.Evaluate", {}, "executor", "COMMANDS"),
        ("celery:celery.map", {}, "executor", "COMMANDS"),
        ("celery:steadybeat.run", {}, "executor", "COMMANDS"),
        ("celery:shop.bill", {"options": {"link": {"task": "other"}}}, "settings.options.link", "COMMANDS"),
        ("celery:shop.bill", {"options": {"headers": {"task": "other"}}}, "settings.options.headers", "COMMANDS"),
        ("noop", {"logins": [{"key": "Bearer ${secret:KEY}"}]}, "settings.logins.0.key", "SECRETS"),
    ],
)
def test_console_needs_the_option_and_files_do_not(db, monkeypatch, executor, settings, field, option):
    other = {"COMMANDS": "SECRETS", "SECRETS": "COMMANDS"}[option]
    monkeypatch.setenv(f"STEADYBEAT_ALLOW_CONSOLE_{other}", "true")
    engine.define("edited")
    for name in ("new", "edited"):
        with pytest.raises(InvalidJobError, match=f"STEADYBEAT_ALLOW_CONSOLE_{option}") as refusal:
            engine.define(name, executor=executor, settings=settings)
        assert [problem.field for problem in refusal.value.problems] == [field]
    assert list(Job.objects.values_list("name", "executor")) == [("edited", "noop")]

    assert engine.define("filed", executor=executor, settings=settings, origin=Origin.FILE).settings == settings
    monkeypatch.setenv(f"STEADYBEAT_ALLOW_CONSOLE_{option}", "true")
    assert engine.define("new", executor=executor, settings=settings).settings == settings


def test_console_may_say_how_a_plain_task_is_delivered(db):
    settings = {"args": [1], "options": {"queue": "billing", "priority": 3, "time_limit": 60}}
    assert engine.define(executor="celery:shop.bill", settings=settings).settings == settings
