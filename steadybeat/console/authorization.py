"""Decides whether a principal may call a page or an API route, before its view runs."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _

from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role
from steadybeat.alerts.queries import incidents
from steadybeat.console import lookups
from steadybeat.ledger import queries
from steadybeat.ledger.errors import NotAllowedError, NotFoundError
from steadybeat.ledger.models import Job, Scope


def authorize(principal: Principal, needed: Role, arguments: Mapping[str, Any], *, is_scoped: bool) -> Role:
    """Returns the principal's role for the request. Raises NotAllowedError, or NotFoundError for a hidden job.

    If the address names a job, a run or an incident, the role is needed for that job. Otherwise it is needed
    everywhere, so a new view is closed to teams until it says, with `is_scoped`, that it keeps to their scope.
    """
    highest = require(principal.highest_role, needed)
    if not principal.grants:
        return highest
    if job := _job_in(principal.scope, arguments):
        return require(principal.role_on(job), needed, _("for this job"))
    return highest if is_scoped else require(principal.role, needed, _("for the whole installation"))


def require(held: Role | None, needed: Role, where: str = "") -> Role:
    if held is None or held < needed:
        roles = {"needed": f"{_(needed.word)} {where}".strip(), "held": _(held.word if held else "none")}
        raise NotAllowedError(_("this needs the role %(needed)s, and yours is %(held)s") % roles)
    return held


def _job_in(scope: Scope, arguments: Mapping[str, Any]) -> Job | None:
    if (pk := arguments.get("pk")) is not None:
        return lookups.job_by_id(scope, pk)
    if (name := arguments.get("name")) is not None:
        return queries.get_job(name, scope)
    if run_id := arguments.get("run_id"):
        return lookups.run_by_id(scope, run_id).job
    if incident_id := arguments.get("incident_id"):
        if not (incident := scope.filter(incidents()).filter(pk=incident_id).first()):
            raise NotFoundError(_("there is no such incident; it may have been pruned"))
        return Job.objects.filter(pk=incident.job_id).first() if incident.job_id else None
    return None
