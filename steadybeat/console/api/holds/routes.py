"""Lists, begins and ends holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ninja import Schema
from pydantic import Field

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.console.api import outputs
from steadybeat.console.api.failures import FieldError, UnknownInputError
from steadybeat.console.api.inputs import Input
from steadybeat.console.api.routing import Routes
from steadybeat.ledger import models
from steadybeat.ledger.holds import finding, holding
from steadybeat.ledger.holds.holding import InvalidHoldError
from steadybeat.ledger.shapes import Time
from steadybeat.schedules import ScheduleError, parse_duration
from steadybeat.tasks.bridge.states import States

routes = Routes(tags=["Holds"])


class Hold(Schema):
    team: str | None
    tag: str | None = Field(description="With neither a team nor a tag, it covers everything.")
    actor: str
    by_global_role: bool = Field(description="If so, ending or replacing it needs a global role too.")
    reason: str
    since: Time
    until: Time | None = Field(description="Null if it lasts until its release.")
    running: int = Field(description="The runs of its jobs that are still under way, of those that the caller may see.")
    left_to_stock: int = Field(description="Its jobs that the stock scheduler fires, and that are therefore not held.")


class Release(Schema):
    released: bool = Field(description="False if there was no such hold.")
    in_force: list[Hold] = Field(description="The holds that remain.")


class Target(Input):
    team: str | None = Field(None, description="Without it, the role is needed for the whole installation.")
    tag: str | None = None


class NewHold(Target):
    duration: str | None = Field(None, description="Such as `1h`. Without it, the hold lasts until its release.")
    reason: str = Field("", description="Everyone whose jobs are held reads it, in every team.")


@routes.route("GET", "/holds", Role.VIEWER, outputs.Page[Hold], scoped=True)
def list_holds(request: AuthenticatedRequest) -> Any:
    """Those in force that concern the caller's jobs, on one page."""
    holds = finding.visible_in(request.principal.scope)
    return {"items": [_data(request, hold) for hold in holds], "next_cursor": None}


@routes.route("POST", "/holds", Role.OPERATOR, Hold, scoped=True)
def begin_hold(request: AuthenticatedRequest, body: NewHold) -> Any:
    """Once this has answered, none of the jobs starts a run. It replaces a hold of the same team and tag."""
    with _as_invalid_input():
        length = None if body.duration is None else parse_duration(body.duration)
        return _data(request, holding.hold(length=length, reason=body.reason, **_common(request, body)))


@routes.route("POST", "/holds/release", Role.OPERATOR, Release, scoped=True)
def release_hold(request: AuthenticatedRequest, body: Target) -> Any:
    """Ends the hold of exactly this team and tag. A job stays held while another hold covers it."""
    with _as_invalid_input():
        ended = holding.release(**_common(request, body))
    return {"released": ended is not None, "in_force": list_holds(request)["items"]}


def _common(request: AuthenticatedRequest, body: Target) -> dict[str, Any]:
    operated = request.principal.scope_for(Role.OPERATOR)
    return {"actor": request.principal.actor, "team": body.team, "tag": body.tag, "operated": operated}


def _data(request: AuthenticatedRequest, hold: models.Hold) -> dict[str, Any]:
    scope = request.principal.scope
    return {name: getattr(hold, name) for name in ("actor", "by_global_role", "reason", "since", "until")} | {
        "team": hold.team or None,
        "tag": hold.tag or None,
        "running": finding.running(hold, scope).count(),
        "left_to_stock": States().count_unheld(hold, scope),
    }


@contextmanager
def _as_invalid_input() -> Iterator[None]:
    try:
        yield
    except (InvalidHoldError, ScheduleError) as error:
        field = error.field if isinstance(error, InvalidHoldError) and error.field != "length" else "duration"
        raise UnknownInputError([FieldError(field=field, message=f"{field}: {error}")]) from None
