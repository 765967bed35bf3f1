"""The faults. Each takes the rig, its own dice and how long to last, and returns once it has undone itself."""

import os
import signal
import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import timedelta
from functools import partial

import psutil
from django import db

from steadybeat.alerts.models import Alert
from steadybeat.ledger.db import database
from steadybeat.ledger.holds import holding
from steadybeat.ledger.models import Run
from tests.chaos import gathering, witness, workload
from tests.chaos.edits import insist
from tests.chaos.evidence import alerts_in
from tests.chaos.patience import came_true
from tests.support.waiting import wait_for

AIMING_SECONDS = 6
RESPITE_SECONDS = 1
"""Between two faults of a server, so that the second finds work under way."""


def _send(number, pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _await_batch(dice):
    """Until a moment at which a beat is likely to be sending the plain tasks that fall due together."""
    time.sleep(-time.time() % workload.BATCH_SECONDS + dice.uniform(0.01, 0.1))


def _strike(rig, dice, number, pids, *, at_once=False):
    """Signal processes; half the time, just as a server has answered one of them."""
    if dice.random() < 0.5 and not at_once:
        wire, draft = rig.folder / f"trip-{dice.choice(pids)}", rig.folder / f"draft-{time.monotonic_ns()}"
        draft.write_text(str(int(number)))
        draft.rename(wire)
        came_true(lambda: not wire.exists(), 1.5, interval=0.005)
        wire.unlink(missing_ok=True)
        time.sleep(0.05)  # A process that has just taken the wire is about to signal itself.
    _send(number, pids)


def _is_write_lock_stuck(rig):
    """A stated limit: on SQLite, a process that freezes in a transaction blocks all others."""
    if not rig.is_embedded:
        return False
    with closing(sqlite3.connect(rig.home / "ledger.sqlite3", timeout=1)) as probe, suppress(sqlite3.OperationalError):
        probe.execute("BEGIN IMMEDIATE")
        return False
    return True


def _thaw(pids):
    _send(signal.SIGCONT, pids)


def kill(role, rig, dice, seconds, *, kind, main_only=False, at_batch=False):
    post = dice.choice(getattr(rig, role))
    if at_batch:
        _await_batch(dice)
    with rig.fault(kind, post, spares_reaper=role == "workers") as fault:
        fault.pids = family = rig.family(post)
        _strike(rig, dice, signal.SIGKILL, family[:1] if main_only else family, at_once=at_batch)
        time.sleep(min(seconds, 1))
        fault.pids = {*family, *_group(family[0])}
        rig.kill(post)
        rig.launch(post)


def _group(leader):
    """With the children that were forked at the last moment."""
    for pid in psutil.pids():
        with suppress(ProcessLookupError):
            if os.getpgid(pid) == leader:
                yield pid


def freeze(role, rig, dice, seconds, *, kind, main_only=False, at_batch=False):
    post = dice.choice(getattr(rig, role))
    if at_batch:
        _await_batch(dice)
    with rig.fault(kind, post) as fault:
        family = rig.family(post)
        _strike(rig, dice, signal.SIGSTOP, family[:1] if main_only else family, at_once=at_batch)
        fault.pids = {*family, *rig.family(post)}
        fault.cuts_off = _is_write_lock_stuck(rig)
        time.sleep(seconds)
        _thaw(family)


def freeze_until_replaced(rig, dice, seconds, *, kind):
    """The promises' stated limit: a body goes on after its run was lost and the next one has begun."""
    running = Run.objects.filter(job__name="long", status="running")
    run = wait_for(lambda: running.filter(started_at__gt=database.now() - timedelta(seconds=0.5)).first(), 120)
    [post] = (post for post in rig.workers if run.pid in rig.family(post))
    with rig.fault(kind, post, pids=rig.family(post)) as fault:
        _send(signal.SIGSTOP, fault.pids)
        fault.cuts_off = _is_write_lock_stuck(rig)
        fault.spares_reaper = not fault.cuts_off
        time.sleep(rig.lease + 1.5)
        came_true(running.exclude(pk=run.pk).exists, 2 * rig.allowance, interval=0.1)
        _thaw(fault.pids)

    def has_stopped():
        signs = [body.last_sign for body in gathering.bodies(rig.folder) if body.run == str(run.id)]
        return time.time() - max([fault.end, *signs]) > 1

    # The next fault would excuse a body that its worker fails to stop.
    came_true(has_stopped, witness.LINGER_SECONDS, interval=0.5)


def _pick_child(rig, dice):
    """Of a worker that is up, since Celery refuses to start with a pool that is not whole."""
    post, rank = dice.choice(rig.workers), dice.random()

    def its_children():
        rig.notice_exit_unless_struck(post)
        return rig.is_up(post) and rig.family(post)[1:]

    children = wait_for(its_children, 300)
    return post, children[int(rank * len(children))]


def _pick_starter(jobs, rig, dice):
    """A child that has just begun a body of these jobs, or any child if none does so soon."""

    def starters():
        pids = gathering.latest_starters(rig.folder, jobs)
        posts = (post for post in rig.workers if pids and rig.is_up(post))
        found[:] = [(post, pid) for post in posts for pid in rig.family(post)[1:] if pid in pids]
        return found

    found, patience = [], 2 if jobs is workload.HOLDING_PLACES else AIMING_SECONDS
    return dice.choice(found) if came_true(starters, patience, interval=0.05) else _pick_child(rig, dice)


def kill_child(rig, dice, seconds, *, kind, amid=()):
    post, child = _pick_starter(amid, rig, dice) if amid else _pick_child(rig, dice)
    with rig.fault(kind, f"child {child} of {post}", pids={child}):
        _strike(rig, dice, signal.SIGKILL, [child], at_once=amid is workload.HOLDING_PLACES)


def freeze_child(rig, dice, seconds, *, kind, for_good=False, amid=()):
    post, child = _pick_starter(amid, rig, dice) if amid else _pick_child(rig, dice)
    with rig.fault(kind, f"child {child} of {post}", pids={child}) as fault:
        _strike(rig, dice, signal.SIGSTOP, [child], at_once=amid is workload.HOLDING_PLACES)
        fault.cuts_off = _is_write_lock_stuck(rig)
        if not for_good:
            time.sleep(seconds)
            _thaw([child])


def skew_clock(role, rig, dice, seconds, *, kind):
    """The process keeps its wrong clock until another fault replaces it."""
    post = dice.choice(getattr(rig, role))
    with rig.fault(kind, post, spares_reaper=role == "workers") as fault:
        fault.pids = rig.stop(post)
        rig.launch(post, skew=dice.choice((-60, 60)))


def roll(rig, dice, seconds, *, kind):
    with rig.fault(kind, "every process", pids=set()) as fault:
        for post in dice.sample(sorted(rig.processes), len(rig.processes)):
            with rig.turns[post]:
                rig.notice_exit(post)
                fault.pids.update(rig.stop(post))
                rig.launch(post)


def restart_broker(rig, dice, seconds, *, kind):
    with _fault_of_server(rig, kind, "broker"):
        rig.broker.crash()
        time.sleep(seconds)
        rig.broker.start()


def empty_broker(rig, dice, seconds, *, kind):
    with _fault_of_server(rig, kind, "broker"):
        ends = time.monotonic() + min(seconds, 2)
        while time.monotonic() < ends:
            rig.broker.empty(rig.queues)
            time.sleep(0.05)


def repeat_messages(rig, dice, seconds, *, kind):
    """Each message comes again at once, and a third time when its run is long over."""
    with rig.fault(kind, "broker", hinders=False), rig.broker.tap(rig.cluster.queue) as (overhear, publish):
        seen, ends = [], time.monotonic() + max(seconds, 2)
        while time.monotonic() < ends:
            for message in overhear():
                publish(message)
                seen.append(message)
        for message in seen:
            publish(message)


@contextmanager
def _fault_of_server(rig, kind, target):
    with rig.turns[target]:
        with rig.fault(kind, target, cuts_off=target == "database", spares_reaper=target == "broker"):
            yield
        time.sleep(RESPITE_SECONDS)


def freeze_server(target, rig, dice, seconds, *, kind):
    server = getattr(rig, target)
    with _fault_of_server(rig, kind, target):
        server.signal_all(signal.SIGSTOP)
        time.sleep(seconds)
        server.signal_all(signal.SIGCONT)


def restart_database(rig, dice, seconds, *, kind, crash=False):
    with _fault_of_server(rig, kind, "database"):
        rig.database.kill() if crash else rig.database.stop()
        time.sleep(seconds)
        rig.database.start()


def drop_connections(rig, dice, seconds, *, kind):
    with _fault_of_server(rig, kind, "database"):
        for _ in range(3):
            rig.database.drop_connections()
            time.sleep(min(seconds, 2) / 3)


def lose_answers(target, rig, dice, seconds, *, kind):
    with _fault_of_server(rig, kind, target):
        (flag := rig.folder / f"lose-answers-of-{target}").touch()
        time.sleep(min(seconds + 1, 4))
        flag.unlink()


def refuse_alerts(rig, dice, seconds, *, kind):
    with rig.fault(kind, "channel", hinders=False):
        rig.channel.status = 503
        time.sleep(seconds)
        rig.channel.status = 200


def take_away(role, rule, subject, rig, dice, seconds, *, kind):
    """Stop every job, until the channel has heard so."""
    posts = [] if role == "broker" else getattr(rig, role)
    with rig.fault(kind, role, spares_reaper=role != "beats") as fault, ExitStack() as turns:
        for post in posts:
            turns.enter_context(rig.turns[post])
        fault.pids = {pid for post in posts for pid in rig.family(post)}
        for post in posts:
            rig.kill(post)
        if not posts:
            rig.broker.kill()
        if not came_true(lambda: _is_heard(rig, rule, subject), 90, interval=0.25):
            fault.unheard = rule
        rig.launch(*posts) if posts else rig.broker.start()


def _is_heard(rig, rule, subject):
    """Counted over the whole run, since an earlier fault may have opened the incident."""
    raised, heard = Alert.objects.filter(rule=rule), alerts_in(gathering.messages(rig.channel))[rule, subject]
    try:
        return raised.filter(incident__closed_at=None).exists() and raised.count() <= heard
    except db.Error:
        db.connection.close()


def hold(rig, dice, seconds, *, kind):
    with rig.fault(kind, "hold", held_jobs=workload.HELD) as fault:
        insist(lambda: holding.hold(actor="test", tag="held"))
        since = time.time()
        time.sleep(seconds)
        fault.held_between = (since, time.time())
        insist(lambda: holding.release(actor="test", tag="held"))


COMMON = {
    "beat killed": partial(kill, "beats"),
    "worker killed": partial(kill, "workers"),
    "worker's main process killed": partial(kill, "workers", main_only=True),
    "pool child killed": kill_child,
    "holder of a place killed": partial(kill_child, amid=workload.HOLDING_PLACES),
    "beat frozen": partial(freeze, "beats"),
    "worker frozen": partial(freeze, "workers"),
    "worker's main process frozen": partial(freeze, "workers", main_only=True),
    "pool child frozen": freeze_child,
    "holder of a place frozen": partial(freeze_child, amid=workload.HOLDING_PLACES),
    "broker emptied": empty_broker,
    "broker repeats messages": repeat_messages,
    "alert channel down": refuse_alerts,
    "jobs on hold": hold,
}
COMMON_WITH_SERVERS = COMMON | {
    "pool child frozen for good": partial(freeze_child, for_good=True),
    "broker restarted": restart_broker,
    "broker frozen": partial(freeze_server, "broker"),
    "broker's answers lost": partial(lose_answers, "broker"),
    "database restarted": restart_database,
    "database crashed": partial(restart_database, crash=True),
    "database frozen": partial(freeze_server, "database"),
    "database drops connections": drop_connections,
    "database's answers lost": partial(lose_answers, "database"),
}
AIMED_AT_POOLS = {
    f"pool child {verb} amid {work}": partial(act, amid=jobs)
    for work, jobs in workload.ON_FAST_PATHS.items()
    for verb, act in (("killed", kill_child), ("frozen", freeze_child))
}
AIMED = AIMED_AT_POOLS | {
    "beat killed as a batch falls due": partial(kill, "beats", at_batch=True),
    "beat frozen as a batch falls due": partial(freeze, "beats", at_batch=True),
}
SLOW = {
    "rolling restart": roll,
    "no beat left": partial(take_away, "beats", "no-beat", "beat"),
    "no worker left": partial(take_away, "workers", "no-worker", "workers"),
}
SLOW_WITH_SERVERS = SLOW | {
    "beat's clock a minute off": partial(skew_clock, "beats"),
    "worker's clock a minute off": partial(skew_clock, "workers"),
    "no broker left": partial(take_away, "broker", "broker-down", "broker"),
}
ALONE = {"busy worker frozen until replaced": freeze_until_replaced}
ALL = COMMON_WITH_SERVERS | AIMED | SLOW_WITH_SERVERS | ALONE
