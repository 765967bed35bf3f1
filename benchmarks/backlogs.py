"""Backlogs: many runs that wait for a lock, and many runs of one job that wait for a worker."""

import time
from contextlib import contextmanager
from datetime import timedelta
from itertools import pairwise
from unittest import mock

from benchmarks.report import Figure
from benchmarks.rig import STACKS, rig
from steadybeat.alerts.models import Incident
from steadybeat.alerts.rules import followup, overdue
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Place, Run, Stage, Trigger
from steadybeat.ledger.runs import creation, outbox
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.upkeep import edits, pruning, reaping, resending
from tests.support import engine
from tests.support.waiting import wait_for

WAITERS = 1000
DRAINED = 6000
WAITING = 100_000


def lock_waiters():
    for stack, embedded in STACKS.items():
        with rig(embedded=embedded) as cluster:
            cluster.start(concurrency=4)
            for lock in "ab":
                engine.define(f"holder-{lock}", executor="probe", settings={"gate": lock}, locks=[lock])
                engine.define(lock, overlap="allow", locks=[lock], keep_runs="all")
                engine.run_now(f"holder-{lock}")
                cluster.wait_for_runs(f"holder-{lock}", status="running")
            add_runs("a", WAITERS)
            add_runs("b", 1)
            wait_for(lambda: Run.objects.filter(stage=Stage.BLOCKED).count() == WAITERS + 1, interval=0.5)
            cluster.open_gate("b")
            [woken] = cluster.wait_for_runs("b", status="succeeded")
            wait = woken.started_at - engine.runs("holder-b")[0].finished_at
            cluster.open_gate("a")
            wait_for(lambda: not engine.job("a").unfinished, interval=0.5)
            starts = [run.started_at for run in engine.runs("a")]
            assert starts == sorted(starts)
        yield Figure(f"A freed lock to its waiter's start, {stack}", wait / timedelta(milliseconds=1), "ms")
        rate = (WAITERS - 1) / (starts[-1] - starts[0]).total_seconds()
        yield Figure(f"1,000 runs that wait for one lock, {stack}", rate, "a second", at_least=200)


def late_backlog():
    """One job's runs are overdue when a worker starts, and another job fires every second."""
    for stack, embedded in STACKS.items():
        with rig(embedded=embedded) as cluster:
            engine.define(overlap="allow", keep_runs="all")
            add_runs("job", DRAINED, age=timedelta(minutes=10))
            cluster.start_beat()
            wait_for(lambda: Incident.objects.filter(subject="job").exists(), interval=0.5)
            cluster.start_worker("--loglevel", "warning")
            cluster.wait_for_runs(status="succeeded")
            engine.define("other", "every 1s")
            wait_for(lambda: not engine.job().unfinished, timeout=600, interval=0.5)
            ends = sorted(run.finished_at for run in engine.runs())
            others = [run.started_at - run.scheduled_for for run in engine.runs("other", status="succeeded")]
            incidents = Incident.objects.filter(subject="job").count()
        stall = max(later - earlier for earlier, later in pairwise(ends))
        case = f"6,000 overdue runs, {stack}"
        yield Figure(f"{case}: the drain", (ends[-1] - ends[0]).total_seconds(), "s")
        yield Figure(f"{case}: its longest stall", stall.total_seconds(), "s", at_most=1)
        yield Figure(f"{case}: another job's worst wait", max(others).total_seconds(), "s", at_most=1)
        yield Figure(f"{case}: incidents", incidents, "", at_most=1)


def duties_with_a_backlog():
    for stack, embedded in STACKS.items():
        with rig(embedded=embedded):
            seconds, duty = max(longest_transactions())
        yield Figure(
            f"100,000 waiting runs, {stack}: the longest transaction ({duty})", seconds * 1000, "ms", at_most=500
        )


def longest_transactions():
    """Each duty's longest transaction, with a backlog on the broker, held by `overlap: queue`, or blocked by a lock."""
    for name, policy in (("sent", {"overlap": "allow"}), ("held", {"overlap": "queue"}), ("blocked", {"locks": ["a"]})):
        engine.define(name, **policy)
        running = engine.claim(engine.run_now(name))
        add_runs(name, WAITING, age=timedelta(minutes=10), held=name == "held")
        backlog = Run.objects.filter(job__name=name, stage=Stage.UNSENT)
        if name == "blocked":
            block(backlog)
        backlog.update(stage=Stage.SENT, queue="default", sends=1, sent_at=database.now())
        for duty, run_duty in duties(name, running).items():
            with database.own_connection(), timed_writes() as durations:
                run_duty()
            yield max(durations, default=0), f"{duty}, {name}"


def duties(name, running):
    return {
        "sweeping": lambda: overdue.sweep(nodes.snapshot()),
        "ending a run": lambda: engine.report(running),
        "following up": lambda: Incident.objects.update(recover_at=database.now()) and followup.follow_up(),
        "reaping": reaping.reap,
        "resending": lambda: [resending.find_lost_messages(lambda queue: 0), outbox.take_due()],
        "editing": lambda: engine.define(name, overlap="replace", queue="other"),
        "following an edit": lambda: edits.apply_to_waiting_runs(lambda job: ("other", "other")),
        "replacing": lambda: engine.run_now(name),
        "deleting": lambda: operations.delete(name, actor="benchmark"),
        "pruning": pruning.prune,
    }


def add_runs(name, count, *, age=timedelta(), held=False):
    for offset in range(0, count, 1000):
        with transaction() as txn:
            job = txn.lock_job_named(name)
            for _ in range(min(count - offset, 1000)):
                run = creation.open_run(txn, job, Trigger.MANUAL, None, held=held)
                run.created_at = txn.now - age
                run.ready_at = run.created_at


def block(runs):
    Place.objects.bulk_create([Place(name="a", run_id=pk) for pk in runs.values_list("pk", flat=True)], batch_size=1000)
    runs.update(stage=Stage.BLOCKED, places=["a"])


@contextmanager
def timed_writes():
    """Collect the duration of each transaction, and of each statement that changes rows."""
    durations = []
    atomic = database.atomic

    @contextmanager
    def timed_atomic():
        began = time.perf_counter()
        with atomic():
            yield
        durations.append(time.perf_counter() - began)

    def timed_statement(execute, sql, *details):
        began = time.perf_counter()
        result = execute(sql, *details)
        if not sql.lstrip().startswith("SELECT"):
            durations.append(time.perf_counter() - began)
        return result

    with database.connection().execute_wrapper(timed_statement), mock.patch.object(database, "atomic", timed_atomic):
        yield durations
