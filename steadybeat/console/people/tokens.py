"""Listing, creating and revoking API tokens."""

from datetime import timedelta

from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from steadybeat.access import teams, tokens
from steadybeat.access.models import Token
from steadybeat.access.roles import USER_ROLES, Role
from steadybeat.console.people import acts, forms, lookups
from steadybeat.console.ui import notices
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.links import redirect
from steadybeat.console.ui.paging import page_of, parameter
from steadybeat.ledger.errors import NotFoundError, RefusedError
from steadybeat.schedules import parse_duration

_ROLES = (*USER_ROLES, Role.METRICS)


@page(Role.ADMIN)
def token_list(request: PageRequest) -> HttpResponse:
    search = parameter(request, "q")
    listed = page_of(request, tokens.listed(search), "name")
    rows = [(token, Role(token.role)) for token in listed.rows]
    return forms.show(request, "tokens", {"page": listed, "rows": rows, "filters": {"q": search}})


@sensitive_variables()
@page(Role.ADMIN, methods=("GET", "POST"))
def new(request: PageRequest) -> HttpResponse:
    """The secret is in the answer to the POST itself, since a redirect would have to store it somewhere."""
    context = {"token_roles": [role.word for role in _ROLES]}
    if request.method != "POST":
        return forms.show(request, "token_new", context | {"typed": {"expires_in": "90d"}})
    name = forms.text(request, "name")
    team_names, job_names, group_names = (_lines(request, field) for field in ("teams", "jobs", "groups"))
    try:
        role = forms.role(request, _ROLES)
        secret = acts.create_token(
            request.principal,
            name,
            role,
            _lifetime(request),
            team_names=team_names,
            job_names=job_names,
            group_names=group_names,
        )
    except RefusedError as error:
        # If the form was sent twice, the token is the sender's own, and the first answer may never have been shown.
        own = tokens.listed().filter(name=name, created_by=request.principal.actor).first()
        is_repeat = own and not isinstance(error, acts.InvalidInputError)
        return forms.show(request, "token_new", context | {"existing": own if is_repeat else None}, error)
    shown = {
        "secret": secret,
        "token": tokens.listed().filter(name=name).first(),
        "token_role": role,
        "warnings": teams.warnings(team_names, job_names),
    }
    return forms.show(request, "token_created", shown)


@page(Role.ADMIN, methods=("GET", "POST"))
def revoke(request: PageRequest, token_id: int) -> HttpResponse:
    """By id, so that an old page cannot revoke a newer token of the same name."""
    token: Token | None = tokens.listed().filter(pk=token_id).first()
    if not token:
        raise NotFoundError(_("there is no such token; it may have been revoked already"))
    if request.method != "POST":
        made = lookups.tokens_made_by(f"token:{token.name}")
        context = {"token": token, "token_role": Role(token.role), "made_tokens": made}
        return forms.show(request, "token_revoke", context)
    tokens.revoke(token.name, actor=request.principal.actor)
    notices.add(request, _("The token %s is revoked.") % token.name)
    return redirect(request, "tokens")


def _lines(request: PageRequest, field: str) -> list[str]:
    """One name on each line, because those of jobs and groups may hold commas."""
    return [line.strip() for line in forms.text(request, field).splitlines() if line.strip()]


def _lifetime(request: PageRequest) -> timedelta | None:
    if not (text := forms.text(request, "expires_in")):
        return None
    with acts.checking("expires_in"):
        if text.isdecimal():
            raise ValueError(_("add a unit, as in 90d or 12h"))
        if not (lifetime := parse_duration(text)):
            raise ValueError(_("must be longer than zero; leave it empty for a token that never expires"))
    return lifetime
