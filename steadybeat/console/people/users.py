"""The list of people, and each person's page."""

from functools import partial

from django.contrib import auth
from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from steadybeat.access import directory
from steadybeat.access.directory import Account
from steadybeat.access.granting import LastAdminError
from steadybeat.access.roles import Role
from steadybeat.config.mode import is_standalone
from steadybeat.console.people import acts, forms, lookups
from steadybeat.console.ui import notices, wording
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.paging import page_of, parameter
from steadybeat.ledger.errors import RefusedError

GROUPS_SUGGESTED = 500


@page(Role.ADMIN)
def people(request: PageRequest) -> HttpResponse:
    filters = {name: parameter(request, name) for name in ("q", "group")}
    listed = page_of(request, lookups.users(filters["q"], filters["group"]), lookups.user_order())
    rows = list(zip(listed.rows, directory.describe(listed.rows), strict=True))
    return forms.show(request, "people", {"page": listed, "rows": rows, "filters": filters})


@sensitive_post_parameters("password")
@page(Role.ADMIN, methods=("GET", "POST"))
def new(request: PageRequest) -> HttpResponse:
    """In a host project, it gives a role to one of the project's users instead."""
    if is_standalone():
        acts.require_passwords(request.principal)
    if request.method != "POST":
        return forms.show(request, "person_new", {})
    name = forms.text(request, "name")
    team = forms.text(request, "team") or None
    try:
        role = forms.role_or_none(request)
        if not is_standalone():
            return _set_role(request, name, role, team)
        name = acts.create_user(request.principal, name, request.POST.get("password", ""), role, team)
    except RefusedError as error:
        return forms.show(request, "person_new", {}, error)
    notices.add(request, _("%s can now log in.") % name if role else _("%s is created, with no role yet.") % name)
    forms.add_team_warnings(request, role, team)
    return _back_to(request, name)


@sensitive_post_parameters("password")
@page(Role.ADMIN, methods=("GET", "POST"))
def person(request: PageRequest, user_id: str) -> HttpResponse:
    account = lookups.account_by_id(user_id)
    refusal = None
    if request.method == "POST":
        try:
            return _act(request, account)
        except RefusedError as error:
            refusal = error
    context = {
        "account": account,
        "user_id": user_id,
        "is_own": acts.is_own(request.principal, account.name),
        "roles": forms.role_rows(account.own_roles, account.roles),
        "known_groups": lookups.groups().values_list("name", flat=True)[:GROUPS_SUGGESTED],
    }
    return forms.show(request, "person", context, refusal)


@page(Role.ADMIN, methods=("GET", "POST"))
def delete(request: PageRequest, user_id: str) -> HttpResponse:
    acts.require_standalone()
    account = lookups.account_by_id(user_id)
    is_own = acts.is_own(request.principal, account.name)
    made = lookups.tokens_made_by(f"console:{account.name}")
    context = {"account": account, "user_id": user_id, "is_own": is_own, "made_tokens": made}
    if request.method != "POST":
        if is_own and not directory.has_admin(besides=account.name):
            context |= {"error": wording.sentence(LastAdminError()), "is_last_admin": True}
        return forms.show(request, "person_delete", context)
    try:
        acts.delete_user(request.principal, account.name)
    except RefusedError as error:
        return forms.show(request, "person_delete", context, error)
    if is_own:
        auth.logout(request)
        return redirect(request, "login")
    notices.add(request, _("%s is deleted.") % account.name)
    return redirect(request, "people")


def _act(request: PageRequest, account: Account) -> HttpResponse:
    admin = request.principal
    names = {"name": account.name, "group": forms.text(request, "group")}
    match request.POST.get("act"):
        case "role":
            return _set_role(request, account.name, forms.role_or_none(request), None)
        case "team" | "new-team":
            return _set_role(request, account.name, forms.role_or_none(request), forms.text(request, "team"))
        case "join":
            warnings = acts.add_to_group(admin, account.name, names["group"])
            notices.add(request, _("%(name)s is in the group %(group)s.") % names)
            for warning in warnings:
                notices.add(request, wording.sentence(warning), tone="warn")
        case "leave":
            leave = partial(acts.remove_from_group, admin, account.name, names["group"])
            if acts.is_own(admin, account.name) and forms.must_confirm(request, without_group=names["group"]):
                return forms.confirmation(request, leave)
            leave()
            notices.add(request, _("%(name)s is no longer in the group %(group)s.") % names)
        case "password":
            acts.set_password(admin, account.name, request.POST.get("password", ""))
            notices.add(request, _("%(name)s has a new password, and is logged out everywhere.") % names)
        case "unlock":
            acts.unlock(admin, account.name)
            notices.add(request, _("%(name)s is unlocked.") % names)
        case _:
            raise acts.InvalidInputError("act", _("the form does not say what to change"))
    return _back_to(request, account.name)


def _set_role(request: PageRequest, name: str, role: Role | None, team: str | None) -> HttpResponse:
    is_own = directory.find_user(name) == request.user
    change = partial(acts.set_role, request.principal, name, role, team)
    if is_own and team is None and role is not Role.ADMIN and forms.must_confirm(request):
        return forms.confirmation(request, change)
    forms.add_role_notice(request, name, role, team, is_changed=change())
    if role is None and team is None and (kept := directory.get_account(name).roles.team_words):
        roles = ", ".join(_("%(role)s in %(team)s") % {"role": _(word), "team": each} for each, word in kept.items())
        notices.add(request, _("Their roles in teams stay: %s.") % roles, tone="warn")
    return _back_to(request, name)


def _back_to(request: PageRequest, name: str) -> HttpResponse:
    """The change may have closed the person's page, or all of these pages."""
    if not forms.is_still_admin(request):
        return redirect(request, "overview")
    user = directory.get_user(name)
    is_listed = lookups.is_listed(directory.describe([user])[0])
    return redirect(request, "person", user.pk) if is_listed else redirect(request, "people")
