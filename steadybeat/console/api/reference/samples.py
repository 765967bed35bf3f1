"""What the reference page fills in. Without a sample, Swagger UI makes up a body that the route refuses."""

from datetime import datetime, timedelta
from typing import Any

from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role

_JOB = "example"
_TEAM = "support"
_PARAMETERS = {"name": _JOB, "username": "sam", "group_name": "finance", "token_name": "ci", "grep": "4711"}


def add_samples(document: dict[str, Any], principal: Principal, now: datetime) -> None:
    """Gives the OpenAPI document a sample for each body, and for each required parameter that is not an id."""
    bodies = _bodies(principal, now)
    parameters = _PARAMETERS | {"team": _TEAM} | _own_team(principal, Role.ADMIN)
    for operations in document["paths"].values():
        for operation in operations.values():
            if (body := bodies.get(operation["operationId"])) is not None:
                operation["requestBody"]["content"]["application/json"]["example"] = body
            for parameter in operation["parameters"]:
                if parameter["required"] and parameter["name"] in parameters:
                    parameter["example"] = parameters[parameter["name"]]


def _bodies(principal: Principal, now: datetime) -> dict[str, dict[str, Any]]:
    """By operation. They name no executor, channel or setting, since those differ between installations."""
    job = {"schedule": "0 * * * *", "steps": {"nap": {"sleep": "10s"}}, **_own_team(principal, Role.ADMIN)}
    held = _own_team(principal, Role.OPERATOR)
    mute = {"duration": "1h", "reason": "database upgrade"}
    role = {"role": "operator", "team": _TEAM}
    group = {"group": _PARAMETERS["group_name"]}
    hour = now.replace(minute=0, second=0, microsecond=0)
    return {
        "create_job": {"name": _JOB, **job},
        # It changes nothing in the sample job, so the next sample's version still holds.
        "replace_job": {"version": 1, **job},
        "update_job": {"version": 1, "description": "Made on the API's reference page"},
        "set_policies": {"timeout": "10m"},
        "preview_schedule": {"schedule": "0 9 * * mon-fri", "timezone": "Europe/Berlin", "count": 5},
        "run_job": {"settings": {}},
        "backfill_job": {"start": hour - timedelta(hours=12), "end": hour, "dry_run": True},
        "cancel_waiting_runs": {"running": False, "dry_run": True},
        "cancel_backfill": {"running": False, "dry_run": True},
        "run_all_again": {"runs": []},
        "act_on_jobs": {"action": "run", "jobs": [_JOB]},
        **dict.fromkeys(("mute_job", "mute_incident", "mute_everything"), mute),
        "begin_hold": mute | held,
        "release_hold": held,
        "send_event": {"name": "invoice-paid", "payload": {"invoice": 4711}},
        "approve_step": {"step": "signoff", "note": "The totals match."},
        "mark_step": {"step": "nap", "note": "Done by hand."},
        "set_team_channels": {"channels": []},
        "create_user": {"name": _PARAMETERS["username"], **role},
        "set_user_password": {},
        **dict.fromkeys(("set_user_role", "set_group_role"), role),
        **dict.fromkeys(("add_user_to_group", "remove_user_from_group"), group),
        "create_token": {"name": _PARAMETERS["token_name"], "role": "operator", "teams": [_TEAM], "expires_in": "90d"},
    }


def _own_team(principal: Principal, role: Role) -> dict[str, str]:
    """Whoever has the role only in some teams must name one of them."""
    teams = principal.scope_for(role).teams
    return {"team": min(teams)} if teams else {}
