"""The checker's part for the tenth promise."""

import math
from bisect import bisect_left, bisect_right
from functools import cache
from itertools import pairwise

from tests.chaos.evidence import PRECISION, SLACK_SECONDS, grouped

WAIT = "10: ready work does not wait"
LONG_BODY_SECONDS = 1
"""After a shorter one, its process is soon free to take another job's run."""
_STEP = 0.1


def waits(evidence):
    """Ready work may wait for a fault, for long bodies in every process, and for one run of each other job."""
    by_start = sorted((run for run in evidence.runs if run.started), key=lambda run: run.started)
    starts = grouped(by_start, lambda run: run.job)
    full = _full_moments(evidence)

    @cache
    def ends_ahead_of(name):
        rivals = _rivals(evidence, evidence.job_by_name[name])
        return sorted(run.finished for run in evidence.runs if run.job in rivals and run.finished and not run.is_unrun)

    for name, runs in starts.items():
        for position, run in enumerate(runs):
            ready = _ready_at(run)
            if run.started - ready <= evidence.allowance:
                continue
            # A job's own runs go one after another, as do those that a lock or the overlap rule keeps apart.
            earlier = (runs[at].started for at in reversed(range(position)) if _may_go_first(runs[at], run))
            freed = _latest(ends_ahead_of(name), run.started)
            ready = max(ready, next(earlier, ready), freed, _latest(evidence.job_by_name[name].rerouted, run.started))
            # A fault may have cost its message, which is first missed and then sent again.
            recent = evidence.faults_during(ready - 2 * evidence.allowance, run.started)
            limit = evidence.allowance * (2 if any(fault.hinders for fault in recent) else 1)
            moves = pairwise([ready, *sorted(_turns_ahead(run, ready, starts)), run.started])
            for start, end in (stretch for move in moves for stretch in evidence.calm_stretches(*move)):
                idle = end - start - _STEP * (bisect_left(full, end) - bisect_left(full, start))
                if idle > limit:
                    yield (
                        WAIT,
                        f"{run} was ready from {start:.3f}, and waited {idle:.1f} s for no reason",
                    )


def _ready_at(run):
    return max(run.created, run.ready or run.slot)


def _turns_ahead(run, since, starts):
    """When each job started one run that had been ready for longer. A line that moves so is only long."""
    for runs in starts.values():
        at = bisect_left(runs, since, key=lambda other: other.started)
        if at < len(runs) and runs[at].started < run.started and _ready_at(runs[at]) < _ready_at(run):
            yield runs[at].started


def _may_go_first(other, run):
    """Within one job's backlog no order is promised, but a new run that passes an old one excuses nothing."""
    return other.created <= run.created or other.started - other.created > SLACK_SECONDS


def _latest(moments, until):
    count = bisect_right(moments, until + PRECISION)
    return moments[count - 1] if count else -math.inf


def _rivals(evidence, job):
    """The jobs whose runs may be ahead of this one's. A waiter for two locks joins their lines."""
    names, locks = set() if job.may_overlap else {job.name}, job.all_locks
    for _ in evidence.jobs:
        for other in evidence.jobs:
            if locks & other.all_locks:
                names.add(other.name)
                locks = locks | other.all_locks
    return names


def _full_moments(evidence):
    """The sampled moments at which every process was in a long body."""
    busy = grouped(
        (
            (step, body.pid)
            for body in evidence.bodies
            if body.last_sign - body.start >= LONG_BODY_SECONDS
            for step in range(math.ceil(body.start / _STEP), math.ceil(body.last_sign / _STEP))
        ),
        lambda pair: pair[0],
    )
    return sorted(step * _STEP for step, pairs in busy.items() if len(set(pairs)) >= evidence.processes)
