"""Decides whether a principal may call a page or an API route, before its view runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.utils.translation import gettext as _

from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role
from steadybeat.alerts.models import Incident
from steadybeat.console import lookups
from steadybeat.ledger import queries
from steadybeat.ledger.errors import NotAllowedError
from steadybeat.ledger.models import Job, Run, Scope

_SUBJECT_ARGUMENTS = frozenset(["pk", "name", "run_id", "incident_id"])


@dataclass
class Subject:
    """What an address names. Each is looked up once, and raises NotFoundError if it is missing or out of scope."""

    scope: Scope
    arguments: Mapping[str, Any]

    @cached_property
    def run(self) -> Run | None:
        return lookups.run_by_id(self.scope, run_id) if (run_id := self.arguments.get("run_id")) else None

    @cached_property
    def incident(self) -> Incident | None:
        pk = self.arguments.get("incident_id")
        return lookups.incident_by_id(self.scope, pk) if pk else None

    @cached_property
    def job(self) -> Job | None:
        """Also that of the run or the incident."""
        if (pk := self.arguments.get("pk")) is not None:
            return lookups.job_by_id(self.scope, pk)
        if (name := self.arguments.get("name")) is not None:
            return queries.get_job(name, self.scope)
        if self.incident and self.incident.job_id:
            return Job.objects.filter(pk=self.incident.job_id).first()
        return self.run.job if self.run else None


def authorize(principal: Principal, needed: Role, subject: Subject, *, is_scoped: bool) -> Role:
    """Returns the principal's role for the request. Raises NotAllowedError, or NotFoundError for a hidden job.

    If the address names a job, a run or an incident, the role is needed for that job. Otherwise it is needed
    everywhere, so a new view is closed to teams until it says, with `is_scoped`, that it keeps to their scope.
    """
    highest = require_somewhere(principal, needed, subject.arguments, is_scoped=is_scoped)
    if not principal.grants:
        return highest
    if subject.job:
        return require(principal.role_on(subject.job), needed, _("for this job"))
    return highest if is_scoped else _require_globally(principal, needed)


def require_somewhere(principal: Principal, needed: Role, arguments: Mapping[str, Any], *, is_scoped: bool) -> Role:
    """Refuses whoever has the role for no job, without looking anything up. Returns their highest role."""
    highest = principal.highest_role
    is_global = not is_scoped and _SUBJECT_ARGUMENTS.isdisjoint(arguments)
    if is_global and principal.grants and highest and highest < needed:
        return _require_globally(principal, needed)
    return require(highest, needed)


def _require_globally(principal: Principal, needed: Role) -> Role:
    held = principal.role
    highest = principal.highest_role
    if (held and held >= needed) or not highest or highest == held:
        return require(held, needed, _("for the whole installation"))
    is_for_jobs = any(scope.names is not None for _role, scope in principal.grants)
    where = _("for some jobs") if is_for_jobs else _("in your teams")
    text = _("this needs the role %(needed)s for the whole installation; your role %(held)s holds only %(where)s")
    raise NotAllowedError(text % {"needed": _(needed.word), "held": _(highest.word), "where": where})


def may_operate(principal: Principal, job: Job | None) -> bool:
    """That job or, with None, the whole installation."""
    role = principal.role_on(job) if job else principal.role
    return role is not None and role >= Role.OPERATOR


def operator_check(principal: Principal) -> Callable[[Job], Role]:
    """For an action on many jobs: a function that raises NotAllowedError for a job that it may not operate."""
    where = _("for “%(job)s”")
    return lambda job: require(principal.role_on(job), Role.OPERATOR, where % {"job": job.label})


def team_roles(principal: Principal) -> dict[str, Role]:
    """By name."""
    return dict(sorted({team: role for role, scope in principal.grants for team in scope.teams or ()}.items()))


def require(held: Role | None, needed: Role, where: str = "") -> Role:
    if held is None or held < needed:
        roles = {"needed": f"{_(needed.word)} {where}".strip(), "held": _(held.word if held else "none")}
        raise NotAllowedError(_("this needs the role %(needed)s, and yours is %(held)s") % roles)
    return held
