"""Creating users, changing their passwords, roles and groups, and deleting them. Each change is audited.

A `team` of None means everywhere. Without `force`, a change that leaves no admin raises LastAdminError.
"""

from collections.abc import Collection
from typing import Any

from django.contrib.auth.password_validation import validate_password
from django.db import IntegrityError
from django.db.models import ProtectedError, RestrictedError

from steadybeat.access import granting, groups, lockouts
from steadybeat.access.directory import find_user, get_user, users
from steadybeat.access.granting import changing, keeping_an_admin, role_detail
from steadybeat.access.roles import Role, Roles, roles_of
from steadybeat.access.teams import parse_team
from steadybeat.config import sso
from steadybeat.config.mode import is_standalone
from steadybeat.executors.text import suggestion
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.transaction import Transaction

__all__ = ["find_user", "users"]


def create_user(
    name: str, password: str, role: Role | None, *, actor: str = "steadybeat", team: str | None = None
) -> Any:
    """With a team, the role holds only there.

    Raises RefusedError if the name is taken or invalid, or the project's validators reject the password.
    """
    team = team if team is None else parse_team(team)
    model = users().model
    user = model(**{model.USERNAME_FIELD: model.normalize_username(name)})
    try:
        with changing() as txn:
            user.clean_fields(exclude={field.name for field in model._meta.fields} - {model.USERNAME_FIELD})
            _save_with_password(user, password)
            _grant(user, role, team)
            txn.audit(actor, "user created", None, user=name, **role_detail(role, team))
    except IntegrityError as error:
        why = "exists already" if find_user(name) else f"cannot be created from a name alone: {error}"
        raise RefusedError(f'the user "{name}" {why}') from error
    return user


def set_role(name: str, role: Role | None, *, actor: str, team: str | None = None, force: bool = False) -> bool:
    """Returns whether that has changed anything."""
    team = team if team is None else parse_team(team)
    with changing() as txn, keeping_an_admin(force=force or team is not None):
        is_changed = _grant(_get_local(name), role, team)
        if (held := roles_of(get_user(name)).held(team)) and held > (role or 0):
            where = ", as a superuser," if team is None else f' in the team "{team}",'
            how = "through a group or by the project's own permissions"
            raise RefusedError(f'"{name}" would stay {held.word}{where} {how}; change that first')
        if is_changed:
            txn.audit(actor, "user role set", None, user=name, **role_detail(role, team))
    return is_changed


def replace_access(name: str, roles: Roles, group_names: Collection[str], *, actor: str) -> None:
    """Replaces a user's stored roles and groups with an identity provider's, and audits only what changes.

    It may remove the last admin: what the provider has taken away must not stay.
    """
    roles = Roles(roles.everywhere, {parse_team(team): role for team, role in roles.teams.items()})
    with changing() as txn:
        holder = _permissions(user := get_user(name))
        before = granting.stored_roles(holder)
        if changed := [t for t in (None, *sorted({*before.teams, *roles.teams})) if roles.held(t) != before.held(t)]:
            granting.store_roles(holder, roles)
        for team in changed:
            txn.audit(actor, "user role set", None, user=name, **role_detail(roles.held(team), team))
        held = groups.names_of(user)
        for group_name in sorted(set(held).difference(group_names)):
            _leave(txn, user, group_name, actor)
        for group_name in sorted(set(group_names).difference(held)):
            _join(txn, user, group_name, actor)


def set_password(name: str, password: str, *, actor: str) -> None:
    """Also ends the user's sessions, and unlocks them."""
    with changing() as txn:
        _save_with_password(_get_local(name), password)
        txn.audit(actor, "user password set", user=name)


def unlock(name: str, *, actor: str) -> None:
    """Forgets the wrong passwords that were sent for this user, from every address."""
    with changing() as txn:
        user = get_user(name)
        if not lockouts.is_enabled():
            raise RefusedError("this project does not use django-axes, so Steadybeat knows of no lock to lift")
        lockouts.clear(user.get_username())
        txn.audit(actor, "user unlocked", user=name)


def add_to_group(name: str, group_name: str, *, actor: str) -> list[str]:
    """Creates the group if need be, and then returns a warning, since its name may be mistyped."""
    with changing() as txn:
        user = _get_local(name)
        is_new = group_name not in groups.names_of(user) and _join(txn, user, group_name, actor)
    return [f'the group "{group_name}" is new, and has no role{groups.hint_for(group_name)}'] if is_new else []


def remove_from_group(name: str, group_name: str, *, actor: str, force: bool = False) -> None:
    with changing() as txn, keeping_an_admin(force=force):
        user = _get_local(name)
        if group_name not in (held := groups.names_of(user)):
            raise NotFoundError(f'"{name}" is not in the group "{group_name}"' + suggestion(group_name, held))
        _leave(txn, user, group_name, actor)


def delete_user(name: str, *, actor: str, force: bool = False) -> None:
    with changing() as txn, keeping_an_admin(force=force):
        user = get_user(name)
        # In a host project, a user without a role may be a customer, whose data the deletion would cascade to.
        if not (is_standalone() or roles_of(user)):
            raise RefusedError(f'"{name}" has no role in Steadybeat, so is not deleted from here')
        try:
            user.delete()
        except (ProtectedError, RestrictedError):
            raise RefusedError(f'other records of this project refer to "{name}"; take their roles instead') from None
        txn.audit(actor, "user deleted", user=name)


def _get_local(name: str) -> Any:
    """A password would be a way round the identity provider, and its next login would undo any other change."""
    user = get_user(name)
    if sso.is_sso_user(user.get_username()):
        raise RefusedError(
            f'"{name}" logs in with single sign-on, so has no password, and the provider\'s groups decide their roles '
            "and groups; see STEADYBEAT_SSO_GROUPS"
        )
    return user


def _join(txn: Transaction, user: Any, group_name: str, actor: str) -> bool:
    """Returns whether it has created the group."""
    if not hasattr(user, "groups"):
        raise RefusedError("this project's users have no groups")
    group, is_new = groups.get_or_create(group_name)
    user.groups.add(group)
    txn.audit(actor, "user added to group", user=str(user.get_username()), group=group_name)
    return is_new


def _leave(txn: Transaction, user: Any, group_name: str, actor: str) -> None:
    user.groups.remove(groups.stored().get(name=group_name))
    txn.audit(actor, "user removed from group", user=str(user.get_username()), group=group_name)


def _permissions(user: Any) -> Any:
    if not hasattr(user, "user_permissions"):
        raise RefusedError("this project's users hold no permissions; its authentication backend must grant roles")
    return user.user_permissions


def _save_with_password(user: Any, password: str) -> None:
    if not password:
        raise RefusedError("the password is empty")
    validate_password(password, user)
    user.set_password(password)
    user.save()
    lockouts.clear(user.get_username())


def _grant(user: Any, role: Role | None, team: str | None) -> bool:
    is_changed = granting.store_role(_permissions(user), role, team)
    granting.check_effective(users().filter(pk=user.pk), role, team)
    return is_changed
