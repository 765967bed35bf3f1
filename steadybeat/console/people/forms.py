"""What the pages for users, groups and tokens share: reading their forms, and answering a refusal."""

from collections.abc import Callable
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from steadybeat.access import directory, granting, group_roles, groups, teams
from steadybeat.access.roles import USER_ROLES, Role, Roles, role_of
from steadybeat.config.mode import is_standalone
from steadybeat.console.people import acts
from steadybeat.console.ui import notices, wording
from steadybeat.console.ui.guards import PageRequest
from steadybeat.console.ui.rendering import render
from steadybeat.executors.text import storable_text
from steadybeat.ledger.errors import NotAllowedError, RefusedError

_NOT_SHOWN_AGAIN = ("password", "csrfmiddlewaretoken")


def show(request: PageRequest, name: str, context: dict[str, Any], error: RefusedError | None = None) -> HttpResponse:
    """With an error, the page says why and its form keeps what was typed."""
    shared = {
        "is_standalone": is_standalone(),
        "offers_passwords": acts.offers_passwords(),
        "user_roles": [role.word for role in USER_ROLES],
        "known_teams": teams.with_jobs,
        "typed": _typed(request),
        "error": error and wording.sentence(error),
        "wrong": error.field if isinstance(error, acts.InvalidInputError) else "",
    }
    return render(request, f"people/{name}", shared | context, status=_status(error))


def text(request: PageRequest, name: str) -> str:
    return storable_text(request.POST.get(name, "")).strip()


def role(request: PageRequest, choices: tuple[Role, ...] = USER_ROLES) -> Role:
    if chosen := next((each for each in choices if each.word == text(request, "role")), None):
        return chosen
    raise acts.InvalidInputError("role", _("choose a role"))


def role_or_none(request: PageRequest) -> Role | None:
    return None if text(request, "role") == "none" else role(request)


def role_rows(own: Roles, effective: Roles) -> list[dict[str, Any]]:
    """The global role, then each team's. `inherited` is a higher role that something else gives."""
    rows = []
    for team in None, *sorted({*own.teams, *effective.teams}):
        held = own.held(team)
        inherited = effective.held(team)
        is_higher = inherited is not None and inherited > (held or 0)
        rows.append(
            {"team": team, "role": held.word if held else "none", "inherited": inherited if is_higher else None}
        )
    return rows


def add_role_notice(request: PageRequest, name: str, given: Role | None, team: str | None, *, is_changed: bool) -> None:
    if not is_changed:
        said = _("Nothing changed.")
    elif team is None:
        said = _("The global role of %(name)s is now: %(role)s.")
    else:
        said = _("The role of %(name)s in %(team)s is now: %(role)s.")
    notices.add(request, said % {"name": name, "team": team, "role": wording.word(given.word if given else "none")})
    add_team_warnings(request, given, team)


def add_team_warnings(request: PageRequest, given: Role | None, team: str | None) -> None:
    for warning in teams.warnings([team]) if given and team else ():
        notices.add(request, wording.sentence(warning), tone="warn")


def must_confirm(request: PageRequest, *, without_group: str | None = None) -> bool:
    """Whether admins who lose their own global role, or else that of one group, would no longer be admins."""
    if "confirmed" in request.POST:
        return False
    own = directory.describe([request.user])[0]
    of_groups = group_roles.describe(groups.stored().filter(name__in=own.groups))
    sources: set[str | None] = {group.name for group in of_groups if group.roles.everywhere is Role.ADMIN}
    if own.own_roles.everywhere is Role.ADMIN:
        sources.add(None)
    return sources == {without_group} and not own.is_superuser


def confirmation(request: PageRequest, change: Callable[[], object]) -> HttpResponse:
    """Sends the same form again, once it is confirmed. If the change would be refused, it raises that first."""
    with granting.rehearsing():
        change()
    return show(request, "step_down", {})


def is_still_admin(request: PageRequest) -> bool:
    return role_of(directory.find_user(request.user.get_username())) is Role.ADMIN


def _typed(request: PageRequest) -> dict[str, str]:
    return {key: request.POST[key] for key in request.POST if key not in _NOT_SHOWN_AGAIN}


def _status(error: RefusedError | None) -> int:
    if error is None:
        return 200
    return 400 if isinstance(error, acts.InvalidInputError) else 403 if isinstance(error, NotAllowedError) else 409
