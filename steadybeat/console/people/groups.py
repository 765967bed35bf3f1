"""The list of groups, and each group's roles."""

from functools import partial

from django.http import HttpResponse

from steadybeat.access import group_roles
from steadybeat.access.roles import Role
from steadybeat.console.people import acts, forms, lookups
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.paging import page_of, parameter
from steadybeat.ledger.errors import RefusedError


@page(Role.ADMIN)
def groups(request: PageRequest) -> HttpResponse:
    search = parameter(request, "q")
    listed = page_of(request, lookups.groups(search), "name")
    rows = list(zip(listed.rows, group_roles.describe(listed.rows), strict=True))
    return forms.show(request, "groups", {"page": listed, "rows": rows, "filters": {"q": search}})


@page(Role.ADMIN, methods=("GET", "POST"))
def new(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        return forms.show(request, "group_new", {})
    try:
        return _set_role(request, forms.text(request, "name"), forms.text(request, "team") or None)
    except RefusedError as error:
        return forms.show(request, "group_new", {}, error)


@page(Role.ADMIN, methods=("GET", "POST"))
def group(request: PageRequest, group_id: int) -> HttpResponse:
    found = lookups.group_by_id(group_id)
    context = {"group": found, "roles": forms.role_rows(found.roles, found.roles)}
    if request.method != "POST":
        return forms.show(request, "group", context)
    try:
        is_global = request.POST.get("act") == "role"
        return _set_role(request, found.name, None if is_global else forms.text(request, "team"))
    except RefusedError as error:
        return forms.show(request, "group", context, error)


def _set_role(request: PageRequest, name: str, team: str | None) -> HttpResponse:
    role = forms.role_or_none(request)
    change = partial(acts.set_group_role, request.principal, name, role, team)
    if team is None and role is not Role.ADMIN and forms.must_confirm(request, without_group=name):
        return forms.confirmation(request, change)
    forms.add_role_notice(request, name, role, team, is_changed=change())
    if not forms.is_still_admin(request):
        return redirect(request, "overview")
    listed = lookups.find_group(name)
    return redirect(request, "group", listed.pk) if listed else redirect(request, "groups")
