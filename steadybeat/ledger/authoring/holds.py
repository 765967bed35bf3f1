"""A hold follows a job's team and tags, so whoever may not end it may not edit or delete the job out of it either."""

from collections.abc import Iterator

from steadybeat.executors.jobs.problems import Problem, field_problem
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger.authoring.author import Author
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.holds import finding
from steadybeat.ledger.models import Hold, Job


def problems(author: Author, spec: JobSpec, stored: Job | None) -> Iterator[Problem]:
    """`stored` may be a retired job, whose name the spec takes."""
    for hold in _binding(author, stored) if stored else ():
        why = f"this would free the job from the hold on {hold.subject}; wait until that has ended"
        if hold.team and hold.team != spec.team:
            yield field_problem(spec.name, "team", why)
        elif hold.tag and hold.tag not in spec.tags:
            yield field_problem(spec.name, "tags", why)


def check_deletion(author: Author, job: Job) -> None:
    """It could come back with another team or other tags, or on first use with none."""
    for hold in _binding(author, job):
        if not hold.scope.is_everything:
            raise RefusedError(
                f'deleting "{job.name}" would free it from the hold on {hold.subject}; wait until that has ended'
            )


def _binding(author: Author, job: Job) -> list[Hold]:
    """The holds on the job that the author may not end."""
    if author.is_global:
        return []
    # Not `finding.of_job`, which overlooks a hold that has yet to mark the job.
    covering = (hold for hold in finding.in_force() if hold.covers(job))
    return [hold for hold in covering if not finding.may_change(author.administers, hold)]
