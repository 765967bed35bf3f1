"""Defines outside jobs and reports for them, in the test's process."""

import uuid

from steadybeat.ledger.outside import keys, reports
from steadybeat.ledger.upkeep import due, reaping
from steadybeat.tasks import discovery
from steadybeat.tasks.project import celery_app
from tests.support import engine


def define(schedule="0 * * * *", name="job", grace="10m", **fields):
    discovery.load_once(celery_app())
    return engine.define(name, schedule, "external", settings={"grace": grace}, **fields)


class Script:
    """What runs outside: it has the key of a new job."""

    def __init__(self, clock, schedule="0 * * * *", name="job", **fields):
        self.clock = clock
        define(schedule, name, **fields)
        self.key = keys.create(name, actor="test")

    def report(self, action="success", time=None, text="", code=None, rid=None):
        if time:
            self.clock.set(time)
        report = reports.Report(reports.Action(action), text, code, rid and uuid.UUID(int=rid))
        reports.receive(keys.digest_of(self.key), report)


def beat_at(clock, *times):
    for time in times:
        clock.set(time)
        assert engine.tick() == []
        if due.may_need_reaping():
            reaping.reap()


def history(name="job"):
    """Each run's slot and status."""
    return [f"{run.scheduled_for:%H:%M} {run.status}" if run.scheduled_for else run.status for run in engine.runs(name)]
