"""What an outside job cannot have, since Steadybeat does not start it."""

from collections.abc import Iterator

from steadybeat.executors.jobs.policy import Overlap, Policy
from steadybeat.executors.jobs.problems import Problem, field_problem
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.secrets import refers_to_secret

_NEED_A_WORKER = (
    *("retry", "overlap", "misfire", "misfire_grace", "spread", "initial_delay", "expires", "cancel_grace"),
    *("concurrency", "rate", "locks", "queue", "per_process", "broadcast", "shards", "parts", "parameters"),
)
_DEFAULTS = Policy()


def problems(spec: JobSpec, schedule: str) -> Iterator[Problem]:
    """`schedule` is in its canonical form."""
    if schedule.startswith(("delay ", "after ", "@startup")):
        message = 'Steadybeat does not start an outside job; write the times at which it runs, or "manual"'
        yield field_problem(spec.name, "schedule", message, spec.schedule)
    if refers_to_secret(spec.settings):
        yield field_problem(spec.name, "settings", "an outside job has no worker to look up a secret")
    for key in _NEED_A_WORKER:
        value = getattr(spec, key)
        if value != getattr(_DEFAULTS, key) and value is not Overlap.ALLOW:
            yield field_problem(spec.name, key, "Steadybeat does not start an outside job, so leave this out")


def as_step(name: str) -> Problem:
    message = "a step cannot run outside; make that a job of its own, and write wait_for: {job: NAME}"
    return field_problem(name, "executor", message)
