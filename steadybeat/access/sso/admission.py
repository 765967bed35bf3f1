"""Gives a person from the provider their user, with the roles and groups that the mapping names. Audited."""

import hashlib
import itertools
import json
import logging
import re
import unicodedata
from typing import Any

from steadybeat.access import accounts
from steadybeat.access.directory import find_user, users
from steadybeat.access.granting import changing
from steadybeat.access.roles import Roles
from steadybeat.access.sso import mapping
from steadybeat.access.sso.claims import Person
from steadybeat.access.sso.errors import NoAccessError
from steadybeat.access.sso.models import Identity
from steadybeat.config.sso import USER_PREFIX, Options

logger = logging.getLogger(__name__)

ACTOR = "single sign-on"
_NAME_LIMIT = 100


def admit(person: Person, options: Options) -> Any:
    """Returns the user. Raises NoAccessError, after taking away all that an earlier login gave."""
    rights = mapping.rights_of(person.groups or (), mapping.parse(options.groups))
    if not rights:
        logger.info("No group of %r (subject %r) is mapped: %.2000r", person.login_name, person.subject, person.groups)
        identity = Identity.objects.filter(digest=_digest(person)).first()
        if user := identity and find_user(identity.username):
            _end_sessions(user)
            _replace_rights(user, rights)
        raise NoAccessError(_why_nothing(person, options.groups_claim))
    user = _user_of(person)
    _replace_rights(user, rights)
    if not user.is_active:
        raise NoAccessError("your user is deactivated")
    return user


def _user_of(person: Person) -> Any:
    """A user keeps the first name for good. Under a new one, whoever started a run could approve it."""
    profile = {"first_name": person.full_name[:150], "email": person.email[:254]}
    shown = {key: text for key, text in zip(("name", "email"), profile.values(), strict=True) if text}
    with changing() as txn:
        identity = Identity.objects.filter(digest=_digest(person)).first()
        identity = identity or Identity.objects.create(digest=_digest(person), username=_free_name(person.login_name))
        if not (user := find_user(identity.username)):
            user = users().model(username=identity.username, **profile)
            user.set_unusable_password()
            user.save()
            txn.audit(ACTOR, "user created", None, user=user.username, subject=ascii(person.subject)[1:-1], **shown)
        elif any(getattr(user, field) != text for field, text in profile.items()):
            users().filter(pk=user.pk).update(**profile)
            txn.audit(ACTOR, "user renamed", None, user=user.username, **shown)
    return user


def _free_name(wanted: str) -> str:
    """Folded, since approvals take names that differ only in case for one person."""
    plain = re.sub(r"[^\w.@+-]+", "-", unicodedata.normalize("NFKC", wanted).casefold())[:_NAME_LIMIT].strip("-")
    first = USER_PREFIX + (unicodedata.normalize("NFKC", plain) or "user")
    names = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not (Identity.objects.filter(username=name).exists() or find_user(name)))


def _replace_rights(user: Any, rights: mapping.Rights) -> None:
    teams = {team: role for team, role in rights.roles.items() if team}
    accounts.replace_access(user.username, Roles(rights.roles.get(""), teams), rights.groups, actor=ACTOR)


def _end_sessions(user: Any) -> None:
    user.set_unusable_password()  # It is a new random text each time, and a session holds a hash of it.
    user.save(update_fields=["password"])


def _why_nothing(person: Person, claim: str) -> str:
    if person.has_too_many_groups:
        return (
            "you are in too many groups for the provider to list them; "
            "it should send only those that are assigned to this application, or app roles"
        )
    if person.groups is None:
        return f'the provider sent no groups for you in the claim "{claim}"'
    return "none of your groups has a role in Steadybeat"


def _digest(person: Person) -> str:
    return hashlib.sha256(json.dumps([person.issuer, person.subject]).encode()).hexdigest()
