"""Creating users, changing their passwords and roles, and deleting them. Each change is audited."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import AnonymousUser, Permission, PermissionsMixin
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import IntegrityError, router
from django.db.models import Q, QuerySet
from django.db.transaction import atomic

from steadybeat.access import groups
from steadybeat.access.roles import USER_ROLES, Role, has_perm, role_of
from steadybeat.executors.text import suggestion
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.ledger.transaction import transaction


def users() -> Any:
    model: Any = get_user_model()
    return model._default_manager.using(router.db_for_write(model)).order_by(model.USERNAME_FIELD)


def users_with_roles() -> list[tuple[Any, Role]]:
    candidates = users()
    # A host may have millions of users, so filter in SQL. That does not work if an authentication backend
    # rejects our permission names, since such a backend keeps its grants in its own tables.
    if issubclass(candidates.model, PermissionsMixin) and has_perm(AnonymousUser(), Role.VIEWER.permission) is not None:
        ours = _permissions()
        granted = Q(is_superuser=True) | Q(user_permissions__in=ours) | Q(groups__permissions__in=ours)
        candidates = candidates.filter(granted).distinct()
    return [(user, role) for user in candidates if (role := role_of(user))]


def find_user(name: str) -> Any:
    model = users().model
    return users().filter(**{model.USERNAME_FIELD: model.normalize_username(name)}).first()


def create_user(name: str, password: str, role: Role, *, actor: str = "steadybeat") -> Any:
    """Raises RefusedError if the name is taken or invalid, or the project's validators reject the password."""
    model = users().model
    user = model(**{model.USERNAME_FIELD: model.normalize_username(name)})
    try:
        with _audited(actor, "user created", user=name, role=role.word):
            user.clean_fields(exclude={field.name for field in model._meta.fields} - {model.USERNAME_FIELD})
            _save_with_password(user, password)
            _grant(user, role)
    except IntegrityError as error:
        why = "exists already" if find_user(name) else f"cannot be created from a name alone: {error}"
        raise RefusedError(f'the user "{name}" {why}') from error
    return user


def set_role(name: str, role: Role | None, *, actor: str, team: str = "") -> None:
    with _audited(actor, "user role set", user=name, role=role.word if role else "none"):
        if team:
            _grant_in_team(_get(name), role, team)
            return
        _grant(_get(name), role)
        if (held := role_of(_get(name))) and held > (role or 0):
            how = "as a superuser, through a group or by the project's own permissions"
            raise RefusedError(f'"{name}" would stay {held.word}, {how}; change that first')


def set_password(name: str, password: str, *, actor: str) -> None:
    """Also ends the user's sessions."""
    with _audited(actor, "user password set", user=name):
        _save_with_password(_get(name), password)


def add_to_group(name: str, group_name: str, *, actor: str) -> None:
    """Creates the group if need be."""
    groups.check_name(group_name)
    with _audited(actor, "user added to group", user=name, group=group_name):
        memberships = _memberships(_get(name))
        group, _ = memberships.model.objects.using(users().db).get_or_create(name=group_name)
        if group.name != group_name:  # MySQL ignores case and accents here, but approvals do not.
            raise RefusedError(f'there is a group "{group.name}" already; write its name exactly')
        memberships.add(group)


def remove_from_group(name: str, group_name: str, *, actor: str) -> None:
    with _audited(actor, "user removed from group", user=name, group=group_name):
        memberships = _memberships(user := _get(name))
        if group_name not in (held := groups.names_of(user)):
            raise NotFoundError(f'"{name}" is not in the group "{group_name}"' + suggestion(group_name, held))
        memberships.remove(memberships.using(users().db).get(name=group_name))


def delete_user(name: str, *, actor: str) -> None:
    with _audited(actor, "user deleted", user=name):
        user = _get(name)
        # In a host project, a user without a role may be a customer, whose data the deletion would cascade to.
        if not role_of(user):
            raise RefusedError(f'"{name}" has no role in Steadybeat, so is not deleted from here')
        user.delete()


@contextmanager
def _audited(actor: str, action: str, **detail: str) -> Iterator[None]:
    try:
        with transaction() as txn, atomic(users().db):
            yield
            txn.audit(actor, action, None, **detail)
    except ValidationError as error:
        raise RefusedError(" ".join(error.messages)) from None


def _get(name: str) -> Any:
    if user := find_user(name):
        return user
    raise NotFoundError(f'no user named "{name}"')


def _memberships(user: Any) -> Any:
    if not hasattr(user, "groups"):
        raise RefusedError("this project's users have no groups")
    return user.groups


def _save_with_password(user: Any, password: str) -> None:
    if not password:
        raise RefusedError("the password is empty")
    validate_password(password, user)
    user.set_password(password)
    user.save()


def _grant(user: Any, role: Role | None) -> None:
    if not hasattr(user, "user_permissions"):
        raise RefusedError("this project's users hold no permissions; its authentication backend must grant roles")
    user.user_permissions.remove(*_permissions())
    if role:
        user.user_permissions.add(_permissions().get(codename=role.word))
        # Reload the user, because backends cache permissions on the user.
        if user.is_active and (role_of(users().get(pk=user.pk)) or 0) < role:
            raise RefusedError(
                "this project's authentication backends ignore the permissions that are stored with a user; "
                f'have one of them grant "{role.permission}", or add ModelBackend to AUTHENTICATION_BACKENDS'
            )


def _grant_in_team(user: Any, role: Role | None, team: str) -> None:
    of_tokens = _permissions().get(codename=Role.VIEWER.word).content_type
    stored = Permission.objects.using(users().db).filter(content_type=of_tokens)
    user.user_permissions.remove(*stored.filter(codename__in=[each.codename_in(team) for each in USER_ROLES]))
    if role:
        name = {"name": f"{role.word.capitalize()} in the team {team}"}
        user.user_permissions.add(
            stored.get_or_create(name, content_type=of_tokens, codename=role.codename_in(team))[0]
        )


def _permissions() -> QuerySet[Permission]:
    codenames = [role.word for role in USER_ROLES]
    return Permission.objects.using(users().db).filter(content_type__app_label="steadybeat", codename__in=codenames)
