"""The checker's part for the twelfth promise, and for what keys, delays and cancels add to it."""

import math
from itertools import combinations

from tests.chaos.evidence import COMMITTED, PRECISION, ROLLED_BACK, grouped

DURABLE = "12: enqueued work is as durable as its transaction"
KEY = "12: one run waits for a key, and follows its last change"
CANCEL = "12: a cancel ends what waits, and nothing else"
DELAY = "12: a run waits for its commit and its delay"
DEBOUNCE_LIMIT = 10
CLOCK_ERROR = 0.1
"""A caller estimates the database's time."""


def calls(evidence):
    for check in (durability, timing, keys, cancels):
        yield from check(evidence)


def durability(evidence):
    asked = {call.id for call in evidence.calls if call.fate != ROLLED_BACK}
    for run in evidence.runs:
        if run.is_enqueued and run.call not in asked:
            yield DURABLE, f"{run} has the settings of a call that was never committed"
        elif run.is_enqueued and run.is_unrun:
            yield DURABLE, f"{run}, though an enqueued run is never given up"
    for body in evidence.bodies:
        if (run := evidence.run_by_id.get(body.run)) and body.call != run.call:
            yield DURABLE, f"{run} has the settings of the call {run.call}, and its body got those of {body.call}"
    for call in evidence.calls:
        count = len(evidence.runs_for(call))
        if call.fate == COMMITTED and not (count or call.is_cancel):
            yield DURABLE, f"{call} was committed, and has no run"
        elif count > 1:
            yield DURABLE, f"{call} has {count} runs"


def timing(evidence):
    for call in evidence.calls:
        for run in evidence.runs_for(call) if call.fate == COMMITTED else ():
            ready = call.asked + call.delay if run.call == call.id else -math.inf
            if call.debounce:
                ready = min(call.asked + call.debounce, run.created + DEBOUNCE_LIMIT * call.debounce)
            for body in evidence.bodies_of[run.id]:
                if body.start < call.committing:
                    yield KEY if call.key else DELAY, f"{call} got {run}, which started before that commit"
                elif body.start < ready - CLOCK_ERROR:
                    yield DELAY, f"{run} started {ready - body.start:.3f} s sooner than {call} allows"


def keys(evidence):
    for of_key in _by_key(evidence).values():
        by_run = grouped((call for call in of_key if call.run in evidence.run_by_id), lambda call: call.run)
        waits = []
        for run_id, sharing in by_run.items():
            run = evidence.run_by_id[run_id]
            if run.started:
                waits.append((min(call.ended for call in sharing), run.started, run))
            if not any(call.id == run.call and _may_count(call, sharing) for call in sharing):
                yield KEY, f"{run} has the settings of the call {run.call}, which is the wrong one of its key's"
        for (since, until, run), (other_since, other_until, other) in combinations(waits, 2):
            if max(since, other_since) < min(until, other_until) - PRECISION:
                yield KEY, f"{run} and {other} both waited for one key"


def _may_count(call, sharing):
    """The last call with `debounce` gives a waiting run its settings. If there is none, the first call does."""
    if debounced := [other for other in sharing if other.debounce]:
        return call in debounced and not any(other.asked > call.returned for other in debounced)
    return not any(other.returned < call.asked for other in sharing)


def cancels(evidence):
    by_key = _by_key(evidence)
    runs = grouped((run for run in evidence.runs if run.is_enqueued), lambda run: (run.job, run.key))
    for job, key in {*by_key, *runs}:
        of_key = by_key[job, key]
        told = sum(call.cancelled for call in of_key)
        if (count := sum(run.status == "cancelled" for run in runs[job, key])) != told:
            yield CANCEL, f"{job} has {count} cancelled runs of the key {key}, and its callers were told of {told}"
        for cancel in (call for call in of_key if call.is_cancel):
            earlier = {call.run for call in of_key if call.ended < cancel.asked}
            for run in runs[job, key]:
                if run.id in earlier and (run.started or 0) > cancel.ended:
                    yield CANCEL, f"{run} started after {cancel} had cancelled it"


def _by_key(evidence):
    committed = (call for call in evidence.calls if call.key and call.fate == COMMITTED)
    return grouped(committed, lambda call: (call.job, call.key))
