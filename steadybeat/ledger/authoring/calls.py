"""What a job may run. Some calls reach beyond a team, so only a global admin may set them up or change them."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext

from steadybeat.executors.contract import Executor
from steadybeat.executors.jobs.problems import Problem, field_problem, in_step
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.registry import CELERY_PREFIX, WORKFLOW, registry
from steadybeat.executors.secrets import refers_to_secret
from steadybeat.ledger.authoring.author import Author
from steadybeat.ledger.models import Job, Scope

_CALL = ("executor", "settings", "parameters", "shards", "broadcast", "queue")
"""The keys that decide what is called, with what, and where."""


def is_offered(executor: type[Executor], teams: Collection[str]) -> bool:
    """Whether it is meant for any of these teams. The functions of schedulers and of `django.tasks` are for none."""
    if not executor.listed or registry.find_django_task(executor.type):
        return False
    return not executor.teams or any(team in teams for team in executor.teams)


def known_to(scope: Scope, job: Job | None = None) -> AbstractContextManager[None]:
    """Within the block, the registry has only the executors that the scope may know of, and those that the job has."""
    if scope.is_everything:
        return nullcontext()
    in_use = {call.executor for call in _calls(job.spec).values()} if job else set()

    def is_known(name: str) -> bool:
        executor = registry.executors.get(name)
        return name in (WORKFLOW, *in_use) or bool(executor and is_offered(executor, scope.teams or ()))

    return registry.limited_to(is_known)


def may_set_any_parameter(author: Author, job: Job) -> bool:
    """Anyone else may give a run only the parameters that its job lists."""
    if author.is_global:
        return True
    return author.administers.includes(job) and not why_fixed(author, job)


def why_fixed(author: Author, job: Job) -> str:
    """Why the author may not change the call of this job, or of one of its steps. Empty if they may."""
    reasons = () if author.is_global else (_why_reserved(call, job.team) for call in _calls(job.spec).values())
    return next(filter(None, reasons), "")


def problems(author: Author, spec: JobSpec, stored: JobSpec | None) -> Iterator[Problem]:
    before = _calls(stored) if stored else {}
    has_moved = bool(stored and stored.team != spec.team)
    for step, call in _calls(spec).items():
        found = _problem(author, call, before.get(step), spec.team, has_moved=has_moved)
        if found:
            problem = field_problem(spec.name, *found)
            yield in_step(step, problem) if step else problem


def _calls(spec: JobSpec) -> dict[str, JobSpec]:
    """The job itself under "", and each step that has a body."""
    return {"": spec} | spec.steps_as_jobs()


def _problem(
    author: Author, call: JobSpec, before: JobSpec | None, team: str, *, has_moved: bool
) -> tuple[str, str] | None:
    """The key at fault, and why."""
    is_new_here = has_moved or not before or before.executor != call.executor
    if is_new_here and _is_kept_from(call.executor, team):
        return "executor", f'"{call.executor}" is kept for other teams than "{team}"'
    if author.is_global:
        return None
    if not (why := _why_reserved(call, team) or (before and _why_reserved(before, team))):
        return None
    if not before:
        key = "settings" if refers_to_secret(call.settings) else "executor"
        return key, f"{why}, which takes an admin of the whole installation"
    changed = (key for key in _CALL if getattr(call, key) != getattr(before, key))
    return next(((key, f"{why}, so only an admin of the whole installation may change this") for key in changed), None)


def _is_kept_from(name: str, team: str) -> bool:
    executor = registry.find(name)
    return bool(team and executor and executor.teams and team not in executor.teams)


def _why_reserved(call: JobSpec, team: str) -> str:
    """Why the call is not a team's to decide, or "". A workflow's settings count in the steps that take them."""
    if call.executor == WORKFLOW:
        return ""
    if call.executor.startswith(CELERY_PREFIX):
        return "it calls a Celery task"
    if not ((executor := registry.find(call.executor)) and is_offered(executor, [team])):
        return f'it uses "{call.executor}", an executor that is not offered to its team'
    if executor.runs_code:
        return "it runs code"
    return "it refers to a secret" if refers_to_secret(call.settings) else ""
