"""Who may see which records of the audit trail."""

from typing import Any

from django.db.models import Q, QuerySet

from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role
from steadybeat.ledger.jobs import differences
from steadybeat.ledger.models import Change, Job

_ON_ACCESS = Q(action__startswith="user ") | Q(action__startswith="token ") | Q(action__startswith="group ")


def visible_changes(principal: Principal) -> QuerySet[Change]:
    """Only global admins see changes to users, groups and tokens, and only global roles those without a job."""
    scope = principal.scope
    if scope.is_everything:
        return Change.objects.all() if principal.has_role(Role.ADMIN) else Change.objects.exclude(_ON_ACCESS)
    # By team, the records of a deleted job stay visible.
    is_by_team = scope.names is None
    return Change.objects.filter(team__in=scope.teams or ()) if is_by_team else scope.filter(Change.objects.all())


def visible_detail(change: Change, principal: Principal) -> dict[str, Any]:
    """Only a job's operators see a plain task's positional arguments."""
    role = principal.role_on(Job(name=change.job_name, team=change.team))  # The job itself may have been deleted.
    return differences.shown_detail(change.detail, with_arguments=role is not None and role >= Role.OPERATOR)
