"""The changes that an admin may make over HTTP, which are fewer than those from a shell.

A Steadybeat admin need not be an admin of the host project, so there only roles are given and taken. A token that
expires makes no password, and no token that outlives it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from steadybeat.access import accounts, directory, group_roles, groups, teams, tokens
from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role
from steadybeat.config import sso
from steadybeat.config.mode import is_standalone
from steadybeat.console.people import lookups
from steadybeat.executors.text import storable_text
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotAllowedError, NotFoundError, RefusedError

LIST_LIMIT = 200
"""Of a token's teams, jobs and groups, each."""


class InvalidInputError(RefusedError):
    """One input is wrong in itself, whatever is stored. `field` is its name in forms and in the API."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def offers_passwords() -> bool:
    return is_standalone() and sso.allows_passwords()


@sensitive_variables()
def create_user(admin: Principal, name: str, password: str, role: Role | None, team: str | None) -> str:
    """Returns the name as it is stored."""
    require_passwords(admin)
    model = directory.users().model
    name = str(model.normalize_username(name))
    with checking("name"):
        model._meta.get_field(model.USERNAME_FIELD).clean(name, None)
    _check_password(password, model(**{model.USERNAME_FIELD: name}))
    if team is not None and role is None:
        raise InvalidInputError("role", _("choose a role for the team, or leave the team out"))
    accounts.create_user(name, password, role, actor=admin.actor, team=_team(team))
    return name


@sensitive_variables()
def set_password(admin: Principal, name: str, password: str) -> None:
    require_passwords(admin)
    user = directory.get_user(name)
    if is_own(admin, user.get_username()):
        raise RefusedError(_('change your own password under "Change password", which asks for the old one'))
    _check_password(password, user)
    accounts.set_password(user.get_username(), password, actor=admin.actor)


def set_role(admin: Principal, name: str, role: Role | None, team: str | None) -> bool:
    """Returns whether that has changed anything."""
    team = _team(team)
    if role is None:
        lookups.account_named(name)
    elif not (is_standalone() or getattr(directory.find_user(name), "is_active", False)):
        # An inactive user is not listed, so nobody would see the role until the project brought the user back.
        raise NotFoundError(_('this project has no active user named "%s"') % name)
    return accounts.set_role(name, role, actor=admin.actor, team=team)


def add_to_group(admin: Principal, name: str, group: str) -> list[str]:
    """Returns warnings."""
    require_standalone()
    with checking("group"):
        groups.check_name(group)
    return accounts.add_to_group(name, group, actor=admin.actor)


def remove_from_group(admin: Principal, name: str, group: str) -> None:
    require_standalone()
    accounts.remove_from_group(name, group, actor=admin.actor)


def unlock(admin: Principal, name: str) -> None:
    require_standalone()
    accounts.unlock(name, actor=admin.actor)


def delete_user(admin: Principal, name: str) -> None:
    require_standalone()
    accounts.delete_user(name, actor=admin.actor)


def set_group_role(admin: Principal, name: str, role: Role | None, team: str | None) -> bool:
    """In the standalone app, it creates the group if need be. Returns whether anything has changed."""
    team = _team(team)
    with checking("name"):
        groups.check_name(name)
    if role is None:
        lookups.group_named(name)
    elif not (is_standalone() or groups.stored().filter(name=name).exists()):
        raise NotFoundError(_('this project has no group named "%s"') % name)
    return group_roles.set_role(name, role, actor=admin.actor, team=team).is_changed


@sensitive_variables()
def create_token(
    admin: Principal,
    name: str,
    role: Role,
    lifetime: timedelta | None,
    *,
    team_names: Sequence[str],
    job_names: Sequence[str],
    group_names: Sequence[str],
) -> str:
    """Returns the secret."""
    with checking("name"):
        tokens.check_token_name(name)
    for field, names, check in (
        ("teams", team_names, teams.parse_team),
        ("jobs", job_names, tokens.parse_job_name),
        ("groups", group_names, groups.check_name),
    ):
        with checking(field):
            if names and role is Role.METRICS:
                raise ValueError(_("a metrics token reads all of /metrics and nothing else, so leave this out"))
            if len(names) > LIST_LIMIT:
                raise ValueError(_("name at most %d") % LIST_LIMIT)
            for each in names:
                check(each)
    if admin.expires_at and (lifetime is None or database.now() + lifetime > admin.expires_at):
        advice = _("your token expires at %s, so it cannot create one that lasts longer; give a shorter expires_in")
        raise NotAllowedError(advice % admin.expires_at.isoformat(timespec="seconds"))
    return tokens.create(
        name, role, actor=admin.actor, lifetime=lifetime, teams=team_names, jobs=job_names, groups=group_names
    )


def is_own(admin: Principal, name: str) -> bool:
    return admin.actor == f"console:{name}"


def require_standalone() -> None:
    if not is_standalone():
        raise NotAllowedError(_("this project manages its own users and groups; here you can only give and take roles"))


def require_passwords(admin: Principal) -> None:
    require_standalone()
    if not sso.allows_passwords():
        raise NotAllowedError(_("passwords are switched off; people are added when they first use single sign-on"))
    if admin.expires_at:
        raise NotAllowedError(_("a token that expires cannot set a password, since the password would outlive it"))


@contextmanager
def checking(field: str) -> Iterator[None]:
    """Names the input that a check has refused."""
    try:
        yield
    except ValidationError as error:
        raise InvalidInputError(field, " ".join(error.messages)) from None
    except (RefusedError, ValueError) as error:
        raise InvalidInputError(field, str(error)) from None


def _team(text: str | None) -> str | None:
    with checking("team"):
        return None if text is None else teams.parse_team(text)


def _check_password(password: str, user: object) -> None:
    with checking("password"):
        if not password or storable_text(password) != password:
            raise ValueError(_("must not be empty, or hold characters that the login form rejects"))
        validate_password(password, user)  # type: ignore[arg-type]
