"""What a host's `PeriodicTask.save()` waits for, up to the end of its commit hooks."""

from contextlib import nullcontext

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django_celery_beat.models import PeriodicTask, PeriodicTasks

from steadybeat.tasks.bridge import write_back
from tests.support import engine, periodic
from tests.support.clock import at

pytestmark = pytest.mark.every_database


@pytest.mark.parametrize("around", [nullcontext, transaction.atomic])
def test_save_takes_at_most_fourteen_queries_and_has_taken_effect(clock, around):
    periodic.switch()
    PeriodicTasks.update_changed()
    row = PeriodicTask(name="job", task="shop.bill", **periodic.every(1))
    hourly = periodic.cron("0 * * * *")

    def save(**fields):
        stamp = PeriodicTasks.last_change()
        for field, value in fields.items():
            setattr(row, field, value)
        with CaptureQueriesContext(connection) as queries, around():
            row.save()
        assert len(queries) <= 14, "\n".join(query["sql"][:150] for query in queries)
        assert PeriodicTasks.last_change() > stamp
        return engine.job(row.name)

    assert save().next_run_at == at("00:01")
    clock.set("00:01")
    engine.tick_and_execute()
    write_back.write_all()
    assert save().version == 1
    row.last_run_at = periodic.row().last_run_at
    row.total_run_count = periodic.row().total_run_count
    assert (row.last_run_at, row.total_run_count) == (at("00:01"), 1)
    assert save(args="[1]").settings["args"] == [1]
    assert save(interval=None, **hourly).next_run_at == at("01:00")
    assert save(enabled=False).next_run_at is None
    clock.set("01:30")
    assert save(enabled=True).next_run_at == at("02:00")
