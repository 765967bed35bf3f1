"""The names of teams. A team needs no creating: it exists once a job or a role names it."""

from collections.abc import Collection

from django.contrib.auth.models import Permission
from django.db import router
from django.db.models import Q, QuerySet

from steadybeat.access.models import Token
from steadybeat.access.permissions import APP
from steadybeat.access.roles import USER_ROLES, Roles
from steadybeat.executors.jobs.fields import parse_label
from steadybeat.executors.labels import nearest
from steadybeat.ledger import queries
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import EVERYTHING, Scope
from steadybeat.ledger.search import labels

_SUGGESTION_CANDIDATES = 5000


def parse_team(text: str) -> str:
    """Refuses an empty name too, which must never come to mean "everywhere"."""
    try:
        return parse_label(text)
    except ValueError as error:
        raise RefusedError(f"a team's name {error}") from None


def with_jobs() -> list[str]:
    return labels.teams_of(queries.jobs(EVERYTHING))


def unknown(names: Collection[str]) -> list[str]:
    """Those that have no job, and in which no user, group or token holds a role."""
    if not (left := set(names) and set(names).difference(with_jobs())):
        return []
    relations = [each.name for each in Permission._meta.related_objects if each.many_to_many]
    of_tokens = Token.objects.exclude(teams=None).values_list("teams", flat=True)
    held = (role_permissions().filter(**{f"{name}__isnull": False}) for name in relations)
    stored = Roles.from_codenames(codename for rows in held for codename in rows.values_list("codename", flat=True))
    return sorted(left.difference(stored.teams, *of_tokens))


def warnings(teams: Collection[str] = (), jobs: Collection[str] = ()) -> list[str]:
    """For a role that was given for teams or jobs, says which of them match no job yet, and so may be mistyped."""
    wanted = frozenset(map(parse_team, teams))
    names = frozenset(name.strip() for name in jobs)
    found = labels.warnings(EVERYTHING, wanted)
    team_of = dict(queries.jobs(Scope(names=names)).values_list("name", "team"))
    for name in sorted(names):
        if name not in team_of:
            others = queries.jobs(EVERYTHING).values_list("name", flat=True)[:_SUGGESTION_CANDIDATES]
            found.append(f'no job is named "{name}" yet' + nearest(name, others))
        elif wanted and team_of[name] not in wanted:
            found.append(f'the job "{name}" is in none of these teams, so the role does not hold for it')
    return found


def role_permissions() -> QuerySet[Permission]:
    """The permissions that are roles, global or in a team."""
    is_role = Q(codename__in=[role.word for role in USER_ROLES])
    for role in USER_ROLES:
        is_role |= Q(codename__startswith=f"{role.word}:")
    return Permission.objects.using(router.db_for_write(Permission)).filter(is_role, content_type__app_label=APP)
