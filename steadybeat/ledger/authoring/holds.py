"""A hold follows a job's team and tags, so whoever may not end it may not edit the job out of it either."""

from collections.abc import Iterator

from steadybeat.executors.jobs.problems import Problem, field_problem
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger.authoring.author import Author
from steadybeat.ledger.holds import finding
from steadybeat.ledger.models import Job


def problems(author: Author, spec: JobSpec, stored: Job | None) -> Iterator[Problem]:
    if author.is_global or not stored:
        return
    # Not `finding.of_job`, which overlooks a hold that has yet to mark the job.
    for hold in finding.in_force():
        if not hold.covers(stored) or finding.may_change(author.administers, hold):
            continue
        why = f"this would free the job from the hold on {hold.subject}; wait until that has ended"
        if hold.team and hold.team != spec.team:
            yield field_problem(spec.name, "team", why)
        elif hold.tag and hold.tag not in spec.tags:
            yield field_problem(spec.name, "tags", why)
