"""The form that begins a hold, and the button that ends one."""

from django.http import HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from steadybeat.access.roles import Role
from steadybeat.console import authorization
from steadybeat.console.ui import notices, wording
from steadybeat.console.ui.guards import PageRequest, action, next_url, page
from steadybeat.console.ui.links import redirect, url_of
from steadybeat.console.ui.paging import parameter
from steadybeat.console.ui.rendering import render
from steadybeat.ledger.holds import finding, holding
from steadybeat.ledger.holds.holding import InvalidHoldError
from steadybeat.schedules import ScheduleError, parse_duration


@page(scoped=True)
def holds(request: PageRequest) -> HttpResponse:
    scope = request.principal.scope
    rows = [
        (hold, finding.jobs_of(hold, scope).count(), finding.running(hold, scope).count())
        for hold in finding.visible_in(scope)
    ]
    return render(request, "holds", {"rows": rows, "shows_all_holds": True})


@page(Role.OPERATOR, methods=("GET", "POST"), scoped=True)
def hold(request: PageRequest) -> HttpResponse:
    principal = request.principal
    own_teams = [team for team, role in authorization.team_roles(principal).items() if role >= Role.OPERATOR]
    defaults = {"team": parameter(request, "team"), "tag": parameter(request, "tag"), "length": "1h", "reason": ""}
    typed = {name: request.POST.get(name, default).strip() for name, default in defaults.items()}
    context = {"typed": typed, "own_teams": [] if principal.has_role(Role.OPERATOR) else own_teams}
    if request.method != "POST":
        return render(request, "hold", context)
    try:
        holding.hold(
            actor=principal.actor,
            team=typed["team"] or None,
            tag=typed["tag"] or None,
            length=parse_duration(typed["length"]) if typed["length"] else None,
            reason=typed["reason"],
            operated=principal.scope_for(Role.OPERATOR),
        )
    except (InvalidHoldError, ScheduleError) as error:
        field = error.field if isinstance(error, InvalidHoldError) else "length"
        return render(request, "hold", context | {"errors": {field: wording.sentence(error)}}, status=400)
    notices.add(request, _("The hold has begun."))
    return redirect(request, "holds")


@action(scoped=True)
def release(request: PageRequest) -> HttpResponse:
    principal = request.principal
    team, tag = (request.POST.get(name) or None for name in ("team", "tag"))
    try:
        ended = holding.release(actor=principal.actor, team=team, tag=tag, operated=principal.scope_for(Role.OPERATOR))
    except InvalidHoldError as error:
        notices.add_refusal(request, error)
    else:
        notices.add(request, _("The hold has ended.") if ended else _("That hold had ended already."))
    return HttpResponseRedirect(next_url(request, url_of(request, "holds")))
