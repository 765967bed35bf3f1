"""What an operator does while the faults go on."""

import time
from contextlib import contextmanager, suppress

from django import db

from steadybeat.ledger import operations
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import Change
from tests.chaos import workload
from tests.support.waiting import wait_for

SCHEDULES = ("* * * * * ?", "*/2 * * * * ?", "*/3 * * * * ?", "every 1s", "every 1.5s")


def insist(act):
    """An operator tries until told that it worked."""

    def tried():
        try:
            return [act()]
        except db.Error:
            db.connection.close()

    return wait_for(tried, 120, interval=0.25)[0]


def _operate(rig, kind, name, action, act):
    """Once it has worked, the audit trail must have it."""
    records = Change.objects.filter(job_name=name, action=action)
    before = insist(records.count)
    insist(act)
    rig.edits.append(kind)
    if (recorded := insist(records.count) - before) != 1:
        rig.mishaps.append(f"one {kind} of {name} left {recorded} records in the audit trail")


def _change(rig, kind, name, **changes):
    """None removes a key."""
    with rig.turns[f"edit {name}"]:
        rig.jobs[name] = {key: value for key, value in (rig.jobs[name] | changes).items() if value is not None}
        _operate(rig, kind, name, "updated", lambda: rig.define(name))


def pause(rig, dice, seconds):
    name = dice.choice(["paused", "paused", "delay", "edited", "plain-delay", "changing"])
    with rig.turns[f"pause {name}"]:
        _operate(rig, "pause", name, "paused", lambda: operations.pause(name, actor="test"))
        time.sleep(seconds)
        _operate(rig, "resume", name, "resumed", lambda: operations.resume(name, actor="test"))


def edit(rig, dice, seconds):
    """A new schedule for one job, or a new description, which must move nothing, for any."""
    name = "edited" if dice.random() < 0.6 else dice.choice(sorted(rig.jobs))
    changes = {"description": str(dice.random())} | ({"schedule": dice.choice(SCHEDULES)} if name == "edited" else {})
    _change(rig, "edit", name, **changes)


@contextmanager
def mistyped_queue(rig, name):
    with rig.turns[f"queue of {name}"]:
        queue = rig.jobs[name].get("queue")
        _change(rig, "change of queue", name, queue="mistyped")
        yield
        rig.rerouted[name].append(time.time())
        _change(rig, "change of queue", name, queue=queue)


def change_queue(rig, dice, seconds):
    with mistyped_queue(rig, dice.choice(["changing", "plain-delay"])):
        time.sleep(min(seconds, 2))


def change_executor(rig, dice, seconds):
    """To each of the others, and back to the one that maps."""
    mapping, *others = workload.EXECUTORS_OF_CHANGING
    with rig.turns["executor"]:
        for definition in [*dice.sample(others, len(others)), mapping]:
            _change(rig, "change of executor", "changing", **definition)
            time.sleep(min(seconds, 1.5))


def change_locks(rig, dice, seconds):
    with rig.turns["locks"]:
        _change(rig, "change of locks", "changing", locks=["till"])
        since = time.time()
        time.sleep(seconds + 1)
        rig.passing_locks["changing"].append(("till", since, time.time()))
        _change(rig, "change of locks", "changing", locks=None)


def recreate(rig, dice, seconds, name="recreated"):
    def delete():
        with suppress(NotFoundError):  # An earlier try worked, and its answer was lost.
            operations.delete(name, actor="test")

    with rig.turns[f"edit {name}"]:
        _operate(rig, "deletion", name, "deleted", delete)
        _operate(rig, "creation", name, "created", lambda: rig.define(name))
