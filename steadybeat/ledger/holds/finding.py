"""The holds that are in force, and who may see or end them."""

from django.db.models import QuerySet

from steadybeat.ledger import queries
from steadybeat.ledger.models import Hold, Job, Run, Scope, Status


def in_force() -> QuerySet[Hold]:
    """The hold on everything comes first."""
    return Hold.objects.filter(ended_at=None).order_by("team", "tag")


def visible_in(scope: Scope) -> list[Hold]:
    """The holds that cover a job of the scope, or a whole team of it."""
    return [
        hold
        for hold in in_force()
        if scope.is_everything
        or (not scope.is_empty and hold.scope.is_everything)
        or scope.includes_team(hold.team)
        or jobs_of(hold, scope).exists()
    ]


def of_job(job: Job) -> list[Hold]:
    return [hold for hold in in_force() if hold.covers(job)] if job.on_hold else []


def jobs_of(hold: Hold, scope: Scope) -> QuerySet[Job]:
    """Those that are in the scope, and not retired."""
    return queries.jobs(scope.narrowed(team=hold.team, tag=hold.tag), state="current")


def running(hold: Hold, scope: Scope) -> QuerySet[Run]:
    """Its jobs' runs and steps that have work to finish. A workflow that only waits has none."""
    runs = Run.objects.filter(status=Status.RUNNING, steps_left=None)
    return scope.narrowed(team=hold.team, tag=hold.tag).sift(runs, with_steps=True)


def may_change(operated: Scope, hold: Hold) -> bool:
    """Whether an operator of these jobs may end or replace it."""
    return operated.is_everything if hold.by_global_role else operated.includes_team(hold.team)
