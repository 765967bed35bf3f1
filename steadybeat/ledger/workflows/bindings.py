"""Ties the names that a team's console job follows or waits for to the jobs that its author could see.

Once such a job is deleted, another team may take its name. The outputs of that new job must not reach this team.
"""

from steadybeat.ledger import queries
from steadybeat.ledger.models import Job, Origin, Scope


def record(job: Job, visible: Scope) -> None:
    """Takes a locked job that has just been saved. Earlier names stay, since a run may still be waiting for one."""
    names = set(job.spec.jobs_named.values())
    named = queries.jobs(visible).filter(name__in=names).values_list("name", "pk", "team") if names else ()
    bound = (job.bound_jobs or {}) | {name: {"id": pk, "team": team} for name, pk, team in named}
    job.bound_jobs = bound if bound and job.team else None


def reaches(awaited: Job, dependent: Job) -> bool:
    """Whether the successes of `awaited` count for a job that follows it, or for a step's job that waits for it."""
    if Origin.CONSOLE not in (dependent.origin, dependent.owner):
        return True
    whole = dependent.whole
    bound = (whole.bound_jobs or {}).get(awaited.label)
    return not bound or awaited.pk == bound["id"] or awaited.team in (bound["team"], whole.team)
