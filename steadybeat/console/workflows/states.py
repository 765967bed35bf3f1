"""What the console says about each step, in the graph and in the list."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from steadybeat.console import lookups
from steadybeat.console.ui import wording
from steadybeat.console.ui.tags import WORKER_GONE, step_status_of
from steadybeat.executors.jobs.steps import RunIf, Wait, in_order
from steadybeat.executors.registry import WAIT
from steadybeat.ledger.health.workerless import Workerless
from steadybeat.ledger.models import Job, Run, Stage, Status, Step
from steadybeat.ledger.workflows import graph

UNRELEASED = "unreleased"
ASKING = "asking"
BY_URGENCY = (ASKING, "failed", "lost", WORKER_GONE, "running", "waiting", "queued", "cancelled", "missed", UNRELEASED)
"""The statuses that someone would look for, most of all the first."""
_NAMES_SHOWN = 3


@dataclass
class StepState:
    position: int
    name: str
    parents: tuple[int, ...]
    status: str = ""
    """Empty for a step of a definition, as opposed to one of a run."""
    facts: str = ""
    note: str = ""
    """What it waits for, how far it is, or why it ended as it did."""
    rules: str = ""
    run: Run | None = None
    is_carried: bool = False
    share_done: float | None = None
    step: Step | None = None


def of_run(workflow: Run, now: datetime) -> list[StepState]:
    steps = graph.steps_of(workflow, without=lookups.LARGE_COLUMNS)
    workerless = Workerless(now)
    return [_state(step, steps, now, workerless) for step in steps]


def of_definition(job: Job) -> list[StepState]:
    specs = job.policy.steps
    positions = {name: position for position, name in enumerate(in_order(specs))}
    states = []
    for name, position in positions.items():
        spec = specs[name]
        parents = tuple(positions[parent] for parent in spec.after)
        facts = _awaited(spec) if spec.executor == WAIT else spec.executor
        rules = _rules(spec.run_if, spec.optional)
        states.append(StepState(position, name, parents, facts=facts, note=rules or spec.description[:200]))
    return states


def most_urgent(states: Iterable[StepState]) -> StepState:
    order = {status: index for index, status in enumerate(BY_URGENCY)}
    return min(states, key=lambda state: order.get(state.status, len(order)))


def names_of(names: list[str]) -> str:
    shown = ", ".join(names[:_NAMES_SHOWN])
    if (more := len(names) - _NAMES_SHOWN) > 0:
        return _("%(names)s and %(count)s more") % {"names": shown, "count": wording.number(more)}
    return shown


def _state(step: Step, steps: list[Step], now: datetime, workerless: Workerless) -> StepState:
    run = step.run
    status = UNRELEASED if not run else WORKER_GONE if workerless.since(run) else step_status_of(run)
    state = StepState(step.position, step.name, tuple(step.parents), status, run=run, step=step)
    state.is_carried = step.is_carried
    state.rules = _rules(step.run_if, step.optional)
    facts = [wording.word(status)]
    if not run:
        unfinished = [steps[parent].name for parent in step.parents if not steps[parent].ended_at]
        if len(unfinished) > _NAMES_SHOWN:
            state.note = _("Waits for %(count)s steps") % {"count": wording.number(len(unfinished))}
        elif unfinished:
            state.note = _("Waits for %(steps)s") % {"steps": names_of(unfinished)}
    else:
        if run.started_at and status != ASKING:
            facts.append(wording.duration(workerless.end_of(run) - run.started_at))
        progress, state.share_done = _progress(run)
        notes = [
            _("Attempt %(number)s") % {"number": run.attempt} if run.attempt > 1 else "",
            _("Carried over") if step.is_carried else "",
            progress,
            _awaited(Wait.model_validate(step.job.settings)) if status == ASKING else run.reason or _due(run, now),
        ]
        state.note = " · ".join(filter(None, notes))
    state.facts = " · ".join(facts)
    return state


def _progress(run: Run) -> tuple[str, float | None]:
    if run.levels:
        done, failed, total = (sum(level[key] for level in run.levels) for key in ("succeeded", "failed", "total"))
        if failed and run.status == Status.FAILED:
            return "", None  # A box has room for one count, and the reason has that of the failed parts.
        counts = {"done": wording.number(done), "total": wording.number(total)}
        text = ngettext("%(done)s of %(total)s part", "%(done)s of %(total)s parts", total) % counts
        return text, None if run.is_finished else (done + failed) / max(total, 1)
    if run.status == Status.RUNNING and run.progress:
        total = run.progress.get("total")
        return run.progress.get("message") or "", min(max(run.progress["done"] / total, 0), 1) if total else None
    return "", None


def _due(run: Run, now: datetime) -> str:
    if run.status != Status.QUEUED:
        return ""
    if run.ready_at > now:
        return _("Due %(when)s") % {"when": wording.relative(run.ready_at, now)}
    return _("Waits for a beat") if run.stage in (Stage.UNSENT, Stage.SENDING) else _("Waits for a worker")


def _awaited(wait: Wait) -> str:
    if wait.approval:
        return _("Approval by %(group)s") % {"group": wait.approval}
    if wait.wait_for:
        text = _("Job %(name)s") if wait.wait_for.job else _("Event %(name)s")
        return text % {"name": wait.wait_for.job or wait.wait_for.event}
    return _("Sleeps %(time)s") % {"time": wording.duration(wait.sleep)} if wait.sleep else ""


def _rules(run_if: str, is_optional: bool) -> str:
    rules = [_("Always runs")] if run_if == RunIf.ALWAYS else [_("Runs on failure")] if run_if == RunIf.FAILED else []
    return " · ".join([*rules, _("Optional")] if is_optional else rules)
