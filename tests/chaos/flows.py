"""The checker's part for the fourteenth promise.

Each body tells which steps its definition comes after. The steps of all attempts at a workflow's slot share that slot.
"""

import math
from itertools import combinations, pairwise

from tests.chaos.evidence import PRECISION, grouped

ORDER = "14: a step starts only after what it depends on"
JOIN = "14: a step runs once in a run of its workflow"
REPEAT = "14: a success is repeated only on request"
HANG = "14: no workflow hangs"
RESULT = "14: a workflow's status is that of its steps"
GRAPH = "14: an edit leaves a running graph alone"


def flows(evidence):
    for check in (order, repeats, hangs, results, graphs):
        yield from check(evidence)


def _attempts(evidence):
    """By step and slot, those that were not skipped."""
    steps = sorted((run for run in evidence.runs if run.workflow and not run.is_unrun), key=lambda run: run.attempt)
    return grouped(steps, lambda run: (run.job, run.slot))


def _step_bodies(evidence):
    return ((run, body) for run in evidence.runs if run.workflow for body in evidence.bodies_of[run.id])


def order(evidence):
    attempts = _attempts(evidence)
    for run, body in _step_bodies(evidence):
        for name in body.parents:
            # Only those of a later attempt of the workflow may come after it.
            until = evidence.run_by_id[run.workflow].finished or math.inf
            earlier = [
                each for each in attempts[name, run.slot] if each.workflow == run.workflow or each.created < until
            ]
            signs = [each.finished or math.inf for each in earlier]
            signs += [
                other.last_sign
                for each in earlier
                for other in evidence.bodies_of[each.id]
                if not evidence.may_go_on(other)
            ]
            if max(signs, default=0) > body.start + PRECISION:
                yield ORDER, f"{run} started at {body.start:.3f}, before {name} had ended"
            elif body.is_clean_up:
                of_flow = [*earlier, *(each for each in evidence.steps_of[run.workflow] if each.job == name)]
                if not any(each.created <= body.start for each in of_flow):
                    yield ORDER, f"{run} started at {body.start:.3f}, before the turn of {name} had come"
            elif not (earlier and earlier[-1].status == "succeeded"):
                yield ORDER, f"{run} started, though {name} had not succeeded"


def repeats(evidence):
    for of_step in _attempts(evidence).values():
        for first, second in combinations(of_step, 2):
            is_same_run = first.workflow == second.workflow
            if first.attempt == second.attempt or (is_same_run and not first.retried):
                yield JOIN, f"{second} ran beside {first}"
        for first, second in pairwise(of_step):
            is_later_run = first.workflow != second.workflow
            if first.status == "succeeded" and is_later_run and not _was_asked_for(evidence, first, second):
                yield REPEAT, f"{second} repeated {first}"


def _was_asked_for(evidence, success, repeat):
    flow = evidence.run_by_id.get(repeat.workflow)
    if flow and repeat.job in evidence.job_by_name[flow.job].clean_ups:
        return any(run.job != repeat.job for run in evidence.steps_of[flow.id])
    return any(
        success.created - each.took <= each.at <= repeat.created
        for each in evidence.requests
        if repeat.job in each.steps and each.slot == repeat.slot
    )


def hangs(evidence):
    """At any time a workflow has a step under way, whose own delays are for the other promises to judge."""
    for flow in evidence.workflows:
        if flow.finished is None:
            yield HANG, f"{flow} never ended"
        elif flow.started:
            steps = sorted((run.created, run.finished or math.inf) for run in evidence.steps_of[flow.id])
            busy_until = flow.started
            for created, finished in [*steps, (flow.finished, flow.finished)]:
                if created > busy_until and (calm := evidence.calm(busy_until, created)) > evidence.allowance:
                    yield HANG, f"{flow} had no step under way for {calm:.1f} s of calm after {busy_until:.3f}"
                busy_until = max(busy_until, finished)


def results(evidence):
    attempts = _attempts(evidence)
    for flow in evidence.workflows:
        if not (flow.started and flow.finished) or flow.status == "lost":
            continue
        if not flow.step_names and flow.reason.startswith("timed out"):
            continue  # Its process was struck before it had started any step.
        own = evidence.steps_of[flow.id]
        latest = {
            name: next((run for run in attempts[name, flow.slot][::-1] if run.created <= flow.finished), None)
            for name in flow.step_names
        }
        undone = sorted(name for name, run in latest.items() if not run or run.status != "succeeded")
        if late := [run for run in own if (run.finished or math.inf) > flow.finished + PRECISION]:
            yield RESULT, f"{flow} ended before {late[0]}"
        elif flow.status == "succeeded" and undone:
            yield RESULT, f"{flow}, though {', '.join(undone)} had not"
        elif flow.status == "failed" and not (undone or any(run.is_unrun for run in own)):
            yield RESULT, f"{flow} ({flow.reason}), though every step had succeeded"
        has_trouble = evidence.was_stopped(flow) or any(run.status in ("failed", "lost", "cancelled") for run in own)
        clean_ups = evidence.job_by_name[flow.job].clean_ups
        if own and (left_out := set(clean_ups) - {run.job for run in own}):
            yield RESULT, f"{flow} ran steps, but not {', '.join(sorted(left_out))}"
        for run in own:
            if run.is_unrun and (not has_trouble or run.job in clean_ups):
                yield RESULT, f"{run} ({run.reason}) should have run"


def graphs(evidence):
    for flow_id, pairs in grouped(_step_bodies(evidence), lambda pair: pair[0].workflow).items():
        if len(editions := {body.edition for _, body in pairs}) > 1:
            yield GRAPH, f"{evidence.run_by_id[flow_id]} ran steps of the editions {sorted(editions)}"
