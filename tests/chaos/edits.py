"""What an operator does while the faults go on."""

import time

from django import db

from steadybeat.ledger import operations
from steadybeat.ledger.models import Change
from tests.support.waiting import wait_for

SCHEDULES = ("* * * * * ?", "*/2 * * * * ?", "*/3 * * * * ?", "every 1s", "every 1.5s")


def _operate(rig, kind, name, action, act):
    """An operator tries until told that it worked, and then the audit trail must have it."""

    def tried():
        try:
            before = Change.objects.filter(job_name=name, action=action).count() if not marks else marks[0]
            marks[:] = [before]
            act()
            return Change.objects.filter(job_name=name, action=action).count() - before, None
        except db.Error:
            db.connection.close()

    marks = []
    recorded, _ = wait_for(tried, 120, interval=0.25)
    rig.edits.append(kind)
    if recorded != 1:
        rig.mishaps.append(f"one {kind} of {name} left {recorded} records in the audit trail")


def pause(rig, dice, seconds):
    name = dice.choice(["paused", "paused", "delay", "edited", "plain-delay"])
    with rig.turns[f"pause {name}"]:
        _operate(rig, "pause", name, "paused", lambda: operations.pause(name, actor="test"))
        time.sleep(seconds)
        _operate(rig, "resume", name, "resumed", lambda: operations.resume(name, actor="test"))


def edit(rig, dice, seconds):
    """A new schedule for one job, or a new description, which must move nothing, for any."""
    name = "edited" if dice.random() < 0.6 else dice.choice(sorted(rig.jobs))
    changes = {"description": str(dice.random())} | ({"schedule": dice.choice(SCHEDULES)} if name == "edited" else {})
    with rig.turns[f"edit {name}"]:
        _operate(rig, "edit", name, "updated", lambda: rig.define(name, **rig.jobs[name] | changes))
