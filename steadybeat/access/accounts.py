"""Creating users, changing their passwords, roles and groups, and deleting them. Each change is audited.

A `team` of None means everywhere. Without `force`, a change that leaves no admin raises LastAdminError.
"""

from typing import Any

from django.contrib.auth.password_validation import validate_password
from django.db import IntegrityError
from django.db.models import ProtectedError, RestrictedError

from steadybeat.access import granting, groups, lockouts
from steadybeat.access.directory import find_user, get_user, users, uses_sso
from steadybeat.access.granting import changing, keeping_an_admin, role_detail
from steadybeat.access.roles import Role, Roles, roles_of
from steadybeat.access.teams import parse_team
from steadybeat.config.mode import is_standalone
from steadybeat.executors.text import suggestion
from steadybeat.ledger.errors import NotFoundError, RefusedError

__all__ = ["find_user", "users"]


def create_user(
    name: str, password: str | None, role: Role | None, *, actor: str = "steadybeat", team: str | None = None
) -> Any:
    """With a team, the role holds only there. A password of None is for single sign-on.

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


def set_role(name: str, role: Role | None, *, actor: str, team: str | None = None, force: bool = False) -> None:
    team = team if team is None else parse_team(team)
    with changing() as txn, keeping_an_admin(force=force or team is not None):
        _grant(get_user(name), role, team)
        if (held := roles_of(get_user(name)).held(team)) and held > (role or 0):
            where = ", as a superuser," if team is None else f' in the team "{team}",'
            how = "through a group or by the project's own permissions"
            raise RefusedError(f'"{name}" would stay {held.word}{where} {how}; change that first')
        txn.audit(actor, "user role set", None, user=name, **role_detail(role, team))


def replace_roles(name: str, roles: Roles, *, actor: str) -> bool:
    """Replaces all that are stored with the user, and returns whether that changed any.

    It may remove the last admin: what an identity provider has taken away must not stay.
    """
    roles = Roles(roles.everywhere, {parse_team(team): role for team, role in roles.teams.items()})
    with changing() as txn:
        holder = _permissions(get_user(name))
        if (before := granting.stored_roles(holder)) == roles:
            return False
        granting.store_roles(holder, roles)
        for team in None, *sorted({*before.teams, *roles.teams}):
            if (role := roles.held(team)) != before.held(team):
                txn.audit(actor, "user role set", None, user=name, **role_detail(role, team))
    return True


def set_password(name: str, password: str, *, actor: str) -> None:
    """Also ends the user's sessions, and unlocks them."""
    with changing() as txn:
        if uses_sso(user := get_user(name)):
            raise RefusedError(f'"{name}" logs in with single sign-on, and so cannot have a password')
        _save_with_password(user, password)
        txn.audit(actor, "user password set", user=name)


def unlock(name: str, *, actor: str) -> None:
    """Forgets the wrong passwords that were sent for this user, from every address."""
    with changing() as txn:
        user = get_user(name)
        if not lockouts.is_enabled():
            raise RefusedError("this project does not use django-axes, so Steadybeat knows of no lock to lift")
        lockouts.clear(user.get_username())
        txn.audit(actor, "user unlocked", user=name)


def add_to_group(name: str, group_name: str, *, actor: str) -> None:
    """Creates the group if need be."""
    with changing() as txn:
        _memberships(get_user(name)).add(groups.get_or_create(group_name)[0])
        txn.audit(actor, "user added to group", user=name, group=group_name)


def remove_from_group(name: str, group_name: str, *, actor: str, force: bool = False) -> None:
    with changing() as txn, keeping_an_admin(force=force):
        memberships = _memberships(user := get_user(name))
        if group_name not in (held := groups.names_of(user)):
            raise NotFoundError(f'"{name}" is not in the group "{group_name}"' + suggestion(group_name, held))
        memberships.remove(memberships.using(users().db).get(name=group_name))
        txn.audit(actor, "user removed from group", user=name, group=group_name)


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


def _memberships(user: Any) -> Any:
    if not hasattr(user, "groups"):
        raise RefusedError("this project's users have no groups")
    return user.groups


def _permissions(user: Any) -> Any:
    if not hasattr(user, "user_permissions"):
        raise RefusedError("this project's users hold no permissions; its authentication backend must grant roles")
    return user.user_permissions


def _save_with_password(user: Any, password: str | None) -> None:
    if password == "":
        raise RefusedError("the password is empty")
    if password is not None:
        validate_password(password, user)
    user.set_password(password)
    user.save()
    lockouts.clear(user.get_username())


def _grant(user: Any, role: Role | None, team: str | None) -> None:
    holder = _permissions(user)
    granting.store_roles(holder, granting.stored_roles(holder).replacing(team, role))
    granting.check_effective(user, role, team)
