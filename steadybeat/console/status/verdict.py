"""Finds everything that keeps a scope from being all clear, whether or not it has alerted yet."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q
from django.utils.translation import gettext as _

from steadybeat.alerts import mutes, platform
from steadybeat.alerts.models import Rule
from steadybeat.alerts.queries import incidents, platform_problems, stuck_deliveries
from steadybeat.console.status import coverage, problems
from steadybeat.console.status.problems import Kind, Problem
from steadybeat.console.ui import wording
from steadybeat.console.vitals import Vitals
from steadybeat.ledger import nodes, queries, workload
from steadybeat.ledger.health import demand
from steadybeat.ledger.holds import finding
from steadybeat.ledger.models import Job, Scope

_GRAVITY = {kind: index for index, kind in enumerate(Kind)}


@dataclass(frozen=True)
class Verdict:
    problems: list[Problem]
    """The gravest first."""
    vitals: Vitals
    jobs: dict[str, int]
    """How many are `current`, `failing`, `paused` and `invalid`."""

    @property
    def is_all_clear(self) -> bool:
        return not self.problems


def of_scope(scope: Scope, now: datetime) -> Verdict:
    vitals = Vitals.at(scope, now)
    kinds, jobs = demand.census(scope)
    covered = coverage.of_scope(scope, kinds, vitals.accepting)
    counts = {
        Kind.WORKER_GONE: workload.count_workerless(scope, now),
        Kind.INVALID: jobs["invalid"],
        Kind.INCIDENT: incidents(scope, only_open=True).count(),
    }
    # While a worker takes runs, the answer does not matter, and its query is saved.
    needs_workers = not vitals.accepting and (
        bool(covered.unserved) or not (platform.is_ignored(Rule.NO_WORKER) or demand.are_all_outside(scope))
    )
    found = [
        *problems.outages(vitals, needs_workers=needs_workers),
        *problems.of_coverage(covered, vitals),
        *_overdue(scope, now),
        *problems.of_counts(counts),
        *_failing_without_incident(scope, jobs["failing"] - jobs["invalid"]),
        *problems.of_deliveries(stuck_deliveries(scope, now)),
        *_of_platform(scope, now),
    ]
    return Verdict(sorted(found, key=lambda problem: _GRAVITY[problem.kind]), vitals, jobs)


def of_job(scope: Scope, job: Job, now: datetime) -> list[Problem]:
    """What its own state and its incident do not show: what it lacks to run, and its alerts that are stuck."""
    found = list(problems.of_deliveries(stuck_deliveries(scope, now, job)))
    if job.retired_at or not job.enabled:
        return found
    vitals = Vitals.at(scope, now)
    covered = coverage.of_job(job, vitals.accepting)
    outages = problems.outages(vitals, needs_workers=bool(covered.unserved))
    return [*outages, *problems.of_coverage(covered, vitals, with_users=False), *found]


def _overdue(scope: Scope, now: datetime) -> Iterator[Problem]:
    """The jobs whose slot has passed without any beat firing it."""
    since = now - nodes.lease()
    due = queries.jobs(scope).filter(on_hold__in=[False], next_run_at__lt=since)
    due = due.filter(Q(released_at=None) | Q(released_at__lt=since))
    if (count := due.count()) and (first := due.order_by("next_run_at", "pk").values_list("name", flat=True).first()):
        yield problems.overdue(first, count)


def _failing_without_incident(scope: Scope, all_failing: int) -> Iterator[Problem]:
    if not all_failing:
        return
    failing = queries.jobs(scope, state="failing").filter(problem="")
    has_incident = Q(pk__in=incidents(scope, only_open=True).filter(job_id__isnull=False).values("job_id"))
    count = all_failing - failing.filter(has_incident).count()
    if count > 0 and (first := failing.exclude(has_incident).order_by("pk").values_list("name", flat=True).first()):
        yield problems.failing(first, count)


def _of_platform(scope: Scope, now: datetime) -> Iterator[Problem]:
    # A scope of everything has the platform's incidents among its own.
    for rule in [] if scope.is_everything else platform_problems(scope):
        text = _("The platform has an open incident: %(rule)s.") % {"rule": wording.word(rule)}
        yield Problem(Kind.PLATFORM_INCIDENT, text, rule)
    if mutes.mute_of(None, now):
        yield Problem(Kind.MUTED, _("All alerts are muted."))
    for hold in finding.visible_in(scope):
        yield Problem(Kind.HOLD, _("There is a hold on %(subject)s.") % {"subject": hold.subject})
