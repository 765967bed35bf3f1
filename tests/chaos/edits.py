"""What an operator does while the faults go on."""

import time
from contextlib import contextmanager, suppress
from functools import partial

from django import db

from steadybeat.ledger import operations
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.models import Change, Run
from steadybeat.ledger.on_demand import reruns
from tests.chaos import workload
from tests.chaos.evidence import Request
from tests.chaos.patience import came_true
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
        rig.jobs[name].setdefault("executor", None)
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


def edit_workflow(rig, dice, seconds):
    """Every step that has a body changes."""
    name = dice.choice(["diamond", "diamond", "fan", "mended"])
    _change(rig, "edit of a workflow", name, **workload.workflow(name, edition=dice.randrange(1, 10**9)))


def cancel_workflow(rig, dice, seconds):
    """Whether or not it has started. If none is under way soon, this does nothing."""
    runs = Run.objects.filter(job__name__in=["diamond", "fan", "mended"], finished_at=None).order_by("-id")
    came_true(lambda: insist(runs.exists), min(seconds, 1), interval=0.05)
    if run := insist(runs.first):
        _ask(rig, "cancel", run, lambda: operations.cancel(run.id, actor="test"))


def do_workflow_again(rig, dice, seconds):
    ended = Run.objects.filter(job__name="mended").exclude(started_at=None).exclude(finished_at=None)
    if run := insist(ended.select_related("job").order_by("-finished_at").first):
        from_step, steps = dice.choice(list(workload.MENDED_FROM.items()))
        again = partial(reruns.run_again, run, actor="test", even_if_changed=True, from_step=from_step)
        _ask(rig, "again", run, again, tuple(f"mended/{name}" for name in steps))


def _ask(rig, kind, run, act, steps=()):
    """It is noted first, since a try that seems to have failed may have worked."""
    rig.requests.append(request := Request(kind, str(run.id), run.scheduled_for.timestamp(), time.time(), steps))
    with suppress(RefusedError, NotFoundError):  # It has ended meanwhile, or another attempt is under way.
        insist(act)
        request.took = time.time() - request.at
        rig.edits.append(f"{kind} of a workflow")
