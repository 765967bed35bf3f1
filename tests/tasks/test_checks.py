"""System checks, and the commands that a project uses before and after the switch."""

import json

import pytest
from celery import Celery, _state
from click.testing import CliRunner
from django.core import checks
from django.db import connection
from django.test import override_settings
from django.test.utils import CaptureQueriesContext
from django_celery_beat.models import PeriodicTask

from steadybeat.cli import main
from steadybeat.tasks.checks import check_configuration
from tests.support import engine, periodic


class Elsewhere:
    def allow_migrate(self, db, app_label, **_):
        return app_label != "steadybeat"


def steadybeat(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"USE_TZ": False}, "USE_TZ"),
        ({"STEADYBEAT_DATABASE_ALIAS": "jobs"}, "STEADYBEAT_DATABASE_ALIAS"),
        ({"STEADYBEAT_TIMEZONE": "Mars"}, "STEADYBEAT_TIMEZONE"),
        ({"DATABASE_ROUTERS": [Elsewhere()]}, "DATABASE_ROUTERS"),
    ],
)
def test_django_setting_that_cannot_work_is_named(settings, named):
    assert check_configuration() == []
    with override_settings(**settings):
        [error] = check_configuration()
    assert error.is_serious()
    assert named in error.msg


@pytest.mark.parametrize("setting", [{"task_always_eager": True}, {"task_protocol": 1}])
def test_celery_setting_that_cannot_work_is_named(monkeypatch, setting):
    monkeypatch.setattr(_state._tls, "current_app", _state._tls.current_app)
    Celery(fixups=[]).conf.update(setting)
    [warning] = check_configuration()
    assert warning.msg.startswith(*setting)


def test_check_lists_dormant_rows_and_unknown_tasks_once_before_and_after_the_switch(clock):
    periodic.left_by_stock("sundays", **periodic.cron("0 9 * * 7"), task="celery.accumulate")
    periodic.left_by_stock("typo", **periodic.every(1), task="celery.acumulate")
    periodic.left_by_stock("off", **periodic.every(1), args="[", enabled=False)
    for _ in "before", "after":
        output = steadybeat("check", status=1)
        [dormant] = [line for line in output.splitlines() if '"sundays"' in line]
        [unknown] = [line for line in output.splitlines() if '"typo"' in line]
        assert "day of week" in dormant
        assert 'did you mean "celery.accumulate"' in unknown
        assert '"off"' not in output
        periodic.switch()
    with CaptureQueriesContext(connection) as queries:
        checks.run_checks()
    assert not [query for query in queries if PeriodicTask._meta.db_table in query["sql"]]


def test_policies_can_be_set_before_the_switch(clock):
    periodic.left_by_stock(**periodic.every(1))
    assert "overlap=skip\n" in steadybeat("policy", "job", "overlap=skip", "alerts.failed=false", "locks=a,b")
    steadybeat("policy", "job", "alerts.consecutive_failures=3", "keep_runs=all", "locks=")
    periodic.switch()
    shown = json.loads(steadybeat("policy", "job", "--json"))
    assert shown["alerts"] == {"failed": False, "consecutive_failures": 3}
    assert (shown["overlap"], shown["keep_runs"], shown["locks"]) == ("skip", "all", [])
    assert engine.job().next_run_at
    assert 'did you mean "overlap"' in steadybeat("policy", "job", "overlpa=skip", status=1)
    assert "KEY=VALUE" in steadybeat("policy", "job", "skip", status=2)
