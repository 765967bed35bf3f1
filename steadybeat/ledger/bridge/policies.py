"""Sets the policies of a job whose origin has no place for them: a django-celery-beat row, or a first `enqueue`.

They include the team and tags, which can also be set for an entry of `beat_schedule`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from steadybeat.executors.jobs import per_process
from steadybeat.executors.jobs.fields import Section, Tags, Team
from steadybeat.executors.jobs.policy import Overlap, Policy
from steadybeat.executors.jobs.problems import InvalidJobError, Problem, problems_from
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.jobs.validation.parsing import policy_problems
from steadybeat.executors.text import suggestion
from steadybeat.ledger import signals
from steadybeat.ledger.errors import RefusedError, StaleEditError
from steadybeat.ledger.jobs import definition
from steadybeat.ledger.jobs.channel_names import KnownChannels
from steadybeat.ledger.models import Job, Origin
from steadybeat.ledger.runs import creation
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.upkeep import edits, line_edits, unreadable

SETTABLE = (
    *("overlap", "misfire", "misfire_grace", "retry", "timeout", "cancel_grace", "expires", "queue"),
    *("concurrency", "rate", "locks", "per_process", "keep_runs", "keep_for", "parameters", "alerts"),
    "pause_after",
)
_IN_PERIODIC_TASK = ("expires", "queue")
DEFAULTS = Policy(overlap=Overlap.ALLOW)
"""Overlap is allowed, because Celery runs a task whether or not its last run has ended."""


class Labels(Section):
    """They are set like policies, but are columns of the job."""

    team: Team = ""
    tags: Tags = ()


class _Settable(Policy, Labels):
    pass


LABELS = tuple(Labels.model_fields)


def settable_on(job: Job) -> tuple[str, ...]:
    return (*LABELS, *(key for key in SETTABLE if job.origin == Origin.FIRST_USE or key not in _IN_PERIODIC_TASK))


def set_policies(
    name: str,
    policies: Mapping[str, Any],
    *,
    actor: str,
    version: int | None = None,
    permit: Callable[[Job, JobSpec], object] | None = None,
) -> Job:
    """Replace the given keys, each as a whole, and leave the others. None restores a key's default.

    `permit` is called with the locked job, as yet unchanged, and the definition it is to have. It raises to refuse.
    """
    with transaction() as txn:
        job = txn.lock_job_named(name)
        changes = _validated(job, policies)
        labels = {key: changes.pop(key, getattr(job, key)) for key in LABELS}
        if permit:
            permit(job, job.spec.model_copy(update=changes | labels))
        is_labelling_an_entry = job.is_from_celery_beat and not changes
        if job.origin not in (Origin.BRIDGE, Origin.FIRST_USE) and not is_labelling_an_entry:
            raise RefusedError(f'"{name}" is defined in {definition.where_to_edit(job)}; set its policies there')
        if job.retired_at:
            raise RefusedError(f'"{name}" is retired: its periodic task or its entry was deleted')
        if version is not None and job.version != version:
            raise StaleEditError(f'someone else changed "{name}" in the meantime')
        after = job.policy.model_copy(update=changes)
        unsuited = policy_problems(name, job.executor, DEFAULTS.model_copy(update=_new_in(changes, job.policy)))
        if problems := [*unsuited, *per_process.conflicts(name, after), *KnownChannels().problems(name, after, job)]:
            raise InvalidJobError(problems)
        if job.policy_error and {*LABELS, *changes} < set(settable_on(job)):
            raise RefusedError(f'"{name}": {job.policy_error}. To save it, set or reset every key at once')
        before = as_data(job)
        job.tags = labels["tags"]
        definition.set_team(txn, job, labels["team"])
        old_basis = line_edits.basis_of(job)
        if has_new_policy := job.policy_error or policies_as_data(after) != policies_as_data(job.policy):
            definition.set_policy(txn, job, after)
        differences = {key: (before[key], value) for key, value in as_data(job).items() if value != before[key]}
        if not (differences or has_new_policy):
            return job
        # With an owner, a Django task's job stops following the code's queue, and PATH@QUEUE stops copying that job.
        if job.origin == Origin.FIRST_USE and (has_new_policy or job.name.startswith(f"{job.executor}@")):
            job.owner = actor[:255]
        job.version += 1
        if has_new_policy:
            edits.record(txn, job)
            line_edits.record(txn, job, old_basis=old_basis)
            creation.give_turns(txn, job)
        txn.audit(actor, "updated", job, differences=differences)
        txn.send_signal(signals.job_changed, job, action="updated")
        unreadable.update_flag(txn, job)
        return job


def as_data(job: Job) -> dict[str, Any]:
    """Every settable key, as `set_policies` takes it."""
    return {"team": job.team or None, "tags": list(job.tags) or None} | policies_as_data(job.policy)


def policies_as_data(policy: Policy) -> dict[str, Any]:
    """Sections hold only what differs from their defaults."""
    whole = policy.model_dump(mode="json")
    sections = {key: getattr(policy, key).model_dump(mode="json", exclude_defaults=True) for key in ("retry", "alerts")}
    return {key: sections.get(key, whole[key]) for key in SETTABLE}


def _new_in(changes: dict[str, Any], policy: Policy) -> dict[str, Any]:
    """Only these are checked against the executor, which this process may not have loaded."""
    return {key: value for key, value in changes.items() if value != getattr(policy, key)}


def _validated(job: Job, policies: Mapping[str, Any]) -> dict[str, Any]:
    name = job.name
    settable = settable_on(job)
    how = "on the job of a periodic task" if job.origin == Origin.BRIDGE else "as a policy"
    hint = f"; the keys that can be set are {', '.join(settable)}"
    problems = [
        Problem(name, key, f"{key}: cannot be set {how}{suggestion(key, settable) or hint}")
        for key in map(str, policies)
        if key not in settable
    ]
    given = {key: value for key, value in policies.items() if key in settable and value is not None}
    try:
        parsed = _Settable.model_validate(given)
    except ValidationError as error:
        raise InvalidJobError([*problems, *problems_from(name, _Settable, error.errors())]) from None
    if problems:
        raise InvalidJobError(problems)
    return {key: getattr(parsed if key in given or key in LABELS else DEFAULTS, key) for key in policies}
