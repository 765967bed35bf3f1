"""What a workflow's graph, waits and policies must satisfy. Its steps' bodies are checked as those of jobs are."""

from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError
from itertools import islice

from steadybeat.executors.jobs import steps
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.jobs.problems import Problem, field_problem, name_hint
from steadybeat.executors.jobs.run_policy import RunPolicy
from steadybeat.executors.jobs.steps import RunIf, StepSpec, Wait

LABEL_LIMIT = 222
"""A step's hidden job is named by its label, a tab and 32 digits, in 255 characters."""
_HINTS = 20
"""A suggestion compares a name with all others, which is too slow to do for each of a thousand mistakes."""
_LOOP_SHOWN = 12
_ONLY_FOR_STEPS = ("poll", "broadcast", "shards", "parts")
_KINDS = ("executor", *Wait.model_fields)

_Findings = Iterator[tuple[str, str]]
"""Each a path and a message."""


def problems(name: str, workflow: Policy) -> Iterator[Problem]:
    findings = [*_own_policies(workflow), *_graph(workflow.steps)]
    for step_name, step in workflow.steps.items():
        of_step = [*_name(name, step_name), *_kind(step), *_wait(name, step), *_body(workflow, step)]
        findings += [(f"steps.{step_name}.{key}" if key else f"steps.{step_name}", text) for key, text in of_step]
    return (field_problem(name, path, text) for path, text in findings)


def loop_problem(name: str, follows: Callable[[str], str | None]) -> Problem | None:
    """Whether the job comes after itself. `follows` gives the name in a job's schedule `after NAME`, if it has one."""
    chain = {name: None}
    current = follows(name)
    while current and current not in chain:
        chain[current] = None
        current = follows(current)
    if current != name:
        return None
    message = f"these jobs follow each other in a loop: {_loop([*chain, name])}; give one of them another schedule"
    return field_problem(name, "schedule", message)


def _loop(names: list[str]) -> str:
    quoted = [f'"{name}"' for name in names]
    if len(quoted) > _LOOP_SHOWN:
        quoted[_LOOP_SHOWN - 2 : -1] = [f"{len(quoted) - _LOOP_SHOWN + 1:,} more"]
    return " after ".join(quoted)


def _is_set(policy: RunPolicy, key: str) -> bool:
    return bool(getattr(policy, key) != type(policy).model_fields[key].default)


def _own_policies(workflow: Policy) -> _Findings:
    for key in _ONLY_FOR_STEPS:
        if _is_set(workflow, key):
            yield key, "a workflow has no body of its own; set this on a step"
    if workflow.per_process != 1:
        yield "per_process", "a workflow has no body of its own; leave this out"


def _graph(graph: Mapping[str, StepSpec]) -> _Findings:
    unknown = ((name, parent) for name, step in graph.items() for parent in step.after if parent not in graph)
    for name, parent in islice(unknown, _HINTS):
        hint = name_hint(parent, [other for other in graph if other != name], "steps")
        yield f"steps.{name}.after", f'no step "{parent}"{hint}'
    yield from ((f"steps.{name}.after", f'no step "{parent}"') for name, parent in unknown)
    for name, step in graph.items():
        if len(set(step.after)) < len(step.after):
            repeated = next(parent for at, parent in enumerate(step.after) if parent in step.after[:at])
            yield f"steps.{name}.after", f'names "{repeated}" twice; remove one'
        if step.run_if is RunIf.FAILED and not step.after:
            yield f"steps.{name}.run_if", "the step would never run; name the steps that may fail in after"
    try:
        steps.in_order(graph)
    except CycleError as error:
        cycle = error.args[1][::-1]
        yield f"steps.{cycle[0]}.after", f"the steps form a cycle: {_loop(cycle)}; remove one of these links"


def _name(workflow: str, name: str) -> _Findings:
    if "/" in name:
        yield "", 'a step\'s name cannot hold "/", which separates it from that of its workflow; use "-"'
    if (excess := len(steps.label_of(workflow, name)) - LABEL_LIMIT) > 0:
        limit = LABEL_LIMIT - 1
        yield "", f"the names of the job and the step may have {limit} characters together; shorten them by {excess}"


def _kind(step: StepSpec) -> _Findings:
    given = [key for key in _KINDS if key in step.model_fields_set]
    if not given:
        yield "", "give it an executor, or else wait_for, approval or sleep"
    elif len(given) > 1:
        yield "", f"has {' and '.join(given)}, but a step does one thing; make each a step of its own"


def _wait(workflow: str, step: StepSpec) -> _Findings:
    if step.has_body or not (step.wait_for or step.approval or step.sleep):
        return
    if step.wait_for and bool(step.wait_for.job) == bool(step.wait_for.event):
        yield "wait_for", "must be either {job: NAME} or {event: NAME}"
    elif step.wait_for and step.wait_for.job == workflow:
        yield "wait_for.job", "the workflow would wait for its own success; to wait for a step, name it in after"
    if not (step.sleep or step.timeout):
        yield "timeout", f"{'an approval' if step.approval else 'a wait'} needs one, such as 4h"
    elif step.sleep and step.timeout and step.timeout <= step.sleep:
        yield "timeout", "would end the step before its sleep; leave it out"
    for key in ("settings", *RunPolicy.model_fields):
        if key != "timeout" and _is_set(step, key):
            yield key, "means nothing for a step that only waits; leave it out"


def _body(workflow: Policy, step: StepSpec) -> _Findings:
    if not step.has_body:
        return
    if step.poll and not step.timeout:
        yield "timeout", "a step that polls needs one, such as 4h"
    if step.poll and (step.broadcast or step.shards):
        yield "poll", "a broadcast or sharded step cannot poll; poll in a step before it"
    for lock in sorted(step.lock_sizes.keys() & workflow.lock_sizes.keys()):
        yield "locks", f'the workflow holds "{lock}" until its last step has ended; take it in only one of the two'
