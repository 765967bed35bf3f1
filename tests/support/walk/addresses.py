"""Every address and method of the standalone site, and what the walk sends there. A new one needs a line here."""

import itertools
import re
import uuid
from typing import Any, NamedTuple
from urllib.parse import quote

from django.test import Client
from django.urls import URLResolver, get_resolver

from tests.support.console import PASSWORD
from tests.support.walk.worlds import OTHER_TEAM, TEAM

API = "api/v1/"
JOB = f"{API}jobs/<path:name>"
_ARGUMENT = re.compile(r"<(?:\w+:)?(\w+)>")
_ACTION = re.compile(r"(jobs|users|groups)/<path:\w+>/")
_MAIN = re.compile(r"(pk|name|_id)>/?$")
_FIXED_ARGUMENTS = {
    "after": ["0"],
    "asset": ["reference.js"],
    "path": [str(uuid.UUID(int=0))],
}
_SLOW = (f"{API}openapi.json",)
NEAR_MISS = "ush-payroll"
NOT_FOUND = {f"GET {API}", "GET login/sso/", "GET login/sso/callback/"}
NOT_FOUND |= {f"{method} ping/<path:path>" for method in ("GET", "POST", "PUT")}
"""The API's catch-all, a key that nobody has, and single sign-on, which is not set up here."""


class Ask(NamedTuple):
    route: str
    method: str
    path: str
    data: dict[str, Any]
    """The query of a GET, or else the form or the JSON body. Its key "?" holds a query for those."""
    is_hidden: bool
    """Whether the path names something that the team may not see."""
    is_basic: bool
    """Whether every walker sends it. It has the route's first data, and names the first thing of its world."""

    def __str__(self):
        return f"{self.method} {self.path} {self.data or ''}"


class Closed(list):
    """Marks what needs a global role."""


def table(own, hidden):
    """For each method and route, the data of each request. The first must succeed for the team's admin."""
    once = [{}]
    names = ["tickets", "hush-payroll", "hush-deleted", NEAR_MISS]
    labels = [{"team": TEAM}, {"team": OTHER_TEAM}, {"team": TEAM.upper()}, {"tag": "hush-tag"}, {"tag": "ours-tag"}]
    states = _each("state", "failing", "running", "paused", "retired")
    job_filters = [{}, *labels, *states, {"executor": "hush-executor"}, {"origin": "file"}]
    run_filters = [{}, *labels, *_each("status", "failed", "running", "queued")]
    run_filters += [{"since": "30d"}, {"since": "30d", "team": OTHER_TEAM}, {"cause": "error"}]
    by_job = [{}, *_each("job", *names)]
    new = {"name": "new", "executor": "noop", "schedule": "manual", "team": TEAM}
    edits = [
        {"description": "edited"},
        *_each("team", OTHER_TEAM, "", "ush-team"),
        *_each("schedule", "after hush-payroll", f"after {NEAR_MISS}", "after hush_task.send", "after hush-executor"),
        *_each("schedule", "after hush-entry", "after ush-entry"),
        *_each("executor", "hush-executor", "ush-executor", "hush_task.send", "celery:hush_task.send", "ush_task.send"),
    ]
    steps = [
        {"s": step | {"timeout": "1h"}}
        for step in (
            *({"wait_for": {"job": name}} for name in names[1:]),
            *_each("executor", "hush-executor", "ush-executor", "celery:hush_task.send"),
        )
    ]
    posted_steps = [new | {"executor": "builtin:workflow", "steps": str(each)} for each in steps]
    version = {"version": own.jobs[0].version}
    targets = [*labels, {}, *({"team": TEAM, "tag": tag} for tag in ("hush-tag", "ush-tag"))]
    channels = ["ops", "ush-channel", "x"]
    slots = {"start": "2026-05-31T20:00:00Z", "end": "2026-05-31T21:00:00Z"}
    ids = [job.pk for job in hidden.jobs]
    run_ids = [str(run.id) for run in (*own.runs[:1], *hidden.runs)]

    def searches(name):
        return [{name: "e"}, {name: "ush"}, {name: "e", "team": OTHER_TEAM}, {name: "e", "tag": "hush-tag"}]

    return {
        "GET ": once,
        "GET jobs/": [*job_filters, *_each("q", "ush", "description"), {"after": "a"}, {"before": "z"}],
        "POST jobs/act/": [
            *({verb: "", "job": [own.jobs[0].pk, *ids]} for verb in ("pause", "resume", "run")),
            *({verb: ids[0]} for verb in ("pause", "run")),
        ],
        "GET jobs/new/": [{}, *_each("executor", "hush-executor", "celery:hush_task.send"), {"team": OTHER_TEAM}],
        "POST jobs/new/": [*(new | each for each in edits), *posted_steps, new | {"alerts.channels": "x"}],
        "POST jobs/new/preview/": [new, *_each("schedule", "after hush-payroll", f"after {NEAR_MISS}")],
        "GET jobs/<int:pk>/edit/": once,
        "POST jobs/<int:pk>/edit/": [version | each for each in edits],
        "POST jobs/<int:pk>/edit/preview/": [new, {"schedule": "after hush-payroll"}],
        **{f"GET jobs/<int:pk>/{tab}": once for tab in ("", "logs/", "history/", "alerts/", "changes/")},
        **{f"GET jobs/<int:pk>/{form}/": once for form in ("run", "delete", "backfill", "mute")},
        **{f"POST jobs/<int:pk>/{form}/": once for form in ("run", "delete", "mute", "unmute")},
        **{f"{method} jobs/<int:pk>/ping-url/": once for method in ("GET", "POST")},
        **{f"POST {JOB}/{verb}ping-url": once for verb in ("", "rotate-", "revoke-")},
        "POST jobs/<int:pk>/skip/": [{"slot": "2026-06-01T01:00:00+00:00"}],
        "POST jobs/<int:pk>/backfill/": [slots | {"confirm": "yes"}],
        "GET runs/": [*run_filters, {"before": hidden.runs[0].id}, {"after": hidden.runs[-1].id}],
        **{f"GET runs/<uuid:run_id>/{rest}": once for rest in ("", "log/", "log/<int:after>/")},
        **{f"POST runs/<uuid:run_id>/{verb}/": once for verb in ("cancel", "again")},
        "POST runs/<uuid:run_id>/retry/": once,
        **{f"{method} runs/<uuid:run_id>/backfill/cancel/": once for method in ("GET", "POST")},
        **{f"{method} jobs/<int:pk>/cancel/": once for method in ("GET", "POST")},
        **{f"GET {path}/again/": [{}, *labels] for path in ("runs", "jobs/<int:pk>")},
        **{f"POST {path}/again/": [{"runs": " ".join(run_ids)}] for path in ("runs", "jobs/<int:pk>")},
        "POST runs/<uuid:run_id>/answer/": [{"step": "signoff", "answer": "approve"}],
        "GET runs/<uuid:run_id>/mark/": [{"step": "nap"}],
        "POST runs/<uuid:run_id>/mark/": [{"?": {"step": "nap"}, "note": "done"}],
        "GET runs/search/": searches("q"),
        "GET jobs/<int:pk>/logs/search/": [{"q": "e"}],
        "GET approvals/": [{}, *labels],
        "GET incidents/": [{}, {"state": "open"}, *labels],
        "GET incidents/<uuid:incident_id>/": once,
        "POST incidents/<uuid:incident_id>/resolve/": once,
        "GET alerts/": [{}, *labels],
        "GET alerts/mute/": Closed(once),
        "POST alerts/mute/": Closed([{}, {"?": {"platform": "workers"}}]),
        "POST alerts/unmute/": Closed(once),
        "GET upcoming/": [{}, {"from": "01:00", "to": "7d"}, *labels],
        "GET holds/": once,
        "GET holds/begin/": once,
        **{f"POST holds/{verb}/": targets for verb in ("begin", "release")},
        "GET teams/": [{}, {"q": "ush"}],
        "GET teams/channels/": _each("team", TEAM, OTHER_TEAM),
        "POST teams/channels/": [
            {"?": {"team": team}, "channels": name} for team in (TEAM, OTHER_TEAM) for name in channels
        ],
        "GET workers/": once,
        "GET executors/": once,
        "GET activity/": [{}, *labels],
        "GET session/": once,
        **{f"GET {path}": once for path in ("login/", "logged-out/", "password/", "htmx.js", "healthz", "readyz")},
        **{f"POST {path}": once for path in ("login/", "logout/", "password/")},
        **dict.fromkeys(sorted(NOT_FOUND), once),
        "GET metrics": Closed(once),
        f"GET {API}jobs": [*job_filters, *_each("search", "ush", "description"), {"last_status": "failed", "limit": 1}],
        f"POST {API}jobs": [*(new | each for each in edits), *(new | {"executor": None, "steps": s} for s in steps)],
        f"GET {JOB}": once,
        f"PUT {JOB}": [new | version | {"name": ""} | each for each in edits[:5]],
        f"PATCH {JOB}": [version | each for each in (*edits, {"alerts": {"channels": ["x"]}})],
        f"DELETE {JOB}": once,
        **{f"POST {JOB}/{verb}": once for verb in ("run", "pause", "resume", "skip", "unmute")},
        f"POST {JOB}/backfill": [slots],
        f"POST {JOB}/mute": [{"duration": "1h"}],
        f"POST {JOB}/policies": [{"timeout": "1h"}, {"team": OTHER_TEAM}],
        f"POST {API}mute": Closed([{"duration": "1h"}]),
        f"POST {API}unmute": Closed(once),
        f"POST {API}bulk": [{"action": verb, "jobs": names} for verb in ("pause", "resume", "run")],
        f"GET {API}bulk/again": [*by_job, *labels],
        f"POST {API}bulk/again": [{"runs": run_ids}],
        f"POST {JOB}/cancel": [{}, {"running": True}],
        **{f"POST {API}runs/<run_id>/{verb}": once for verb in ("retry", "cancel-backfill")},
        f"POST {API}events": Closed([{"name": "hush-awaited"}]),
        f"GET {API}logs": [*searches("grep"), *({"grep": "e", "job": name} for name in names)],
        f"GET {API}runs": [*run_filters, *by_job[1:], {"limit": 1}, {"job": "hush-backlog", "trigger": "enqueued"}],
        **{f"GET {API}runs/<run_id>{rest}": once for rest in ("", "/log", "/attempts", "/parts")},
        **{f"POST {API}runs/<run_id>/{verb}": once for verb in ("cancel", "again")},
        f"POST {API}runs/<run_id>/approve": [{"step": "signoff"}],
        f"POST {API}runs/<run_id>/mark": [{"step": "nap", "note": "done"}],
        f"GET {API}incidents": [*by_job, *labels, {"open": "true"}],
        f"GET {API}incidents/<incident_id>": once,
        f"POST {API}incidents/<incident_id>/resolve": once,
        f"POST {API}incidents/<incident_id>/mute": [{"duration": "1h"}],
        f"POST {API}incidents/<incident_id>/unmute": once,
        f"GET {API}alerts": [*by_job, *labels, {"incident": hidden.incidents[0].id}],
        f"GET {API}mutes": [{}, *labels],
        f"GET {API}changes": [*by_job, *labels, {"job": "hush-moved"}],
        f"GET {API}upcoming": [{}, {"to": "7d", "max_jobs": 2}, *labels],
        f"GET {API}holds": once,
        **{f"POST {API}{path}": targets for path in ("holds", "holds/release")},
        f"GET {API}teams": once,
        f"PUT {API}teams/<path:team>/channels": [{"channels": [name]} for name in channels],
        f"GET {API}overview": [{}, *labels],
        **{f"GET {API}{path}": once for path in ("workers", "beats", "queues", "executors", "me")},
        **{f"GET {API}{path}": once for path in ("openapi.json", "docs", "docs/<asset>")},
        f"POST {API}preview": _each("schedule", "@daily", "after hush-payroll", f"after {NEAR_MISS}"),
        **{route: Closed([data]) for route, data in _managing_access().items()},
    }


def _managing_access():
    user, group, token = (
        API + each for each in ("users/<path:username>", "groups/<path:group_name>", "tokens/<path:token_name>")
    )
    forms = ["people/new/", "people/<str:user_id>/", "people/<str:user_id>/delete/", "groups/new/"]
    forms += ["groups/<int:group_id>/", "tokens/new/", "tokens/<int:token_id>/revoke/"]
    lists = ["people/", "groups/", "tokens/", f"{API}users", f"{API}groups", f"{API}tokens"]
    role = {"role": "admin", "team": TEAM}
    return {
        **{f"GET {route}": {} for route in (*lists, *forms, user, group, token)},
        **{f"POST {route}": role | {"name": "new", "act": "team"} for route in forms},
        **{f"DELETE {route}": {} for route in (user, token)},
        **{f"POST {route}/role": role for route in (user, group)},
        **{f"POST {user}/{verb}": {"group": TEAM} for verb in ("add-to-group", "remove-from-group")},
        f"POST {user}/password": {"password": PASSWORD},
        f"POST {user}/unlock": {},
        f"POST {API}users": role | {"name": "new"},
        f"POST {API}tokens": {"name": "new", "role": "admin", "teams": [TEAM]},
    }


def served():
    """The keys that `table` must have. A view names its methods when it refuses another."""
    found = set()
    for route in _routes(get_resolver()):
        path = "/" + _ARGUMENT.sub(lambda match: str(uuid.uuid4()) if "uuid" in match[0] else "1", route)
        allowed = Client(SERVER_NAME="localhost").trace(path).get("Allow", "GET")
        # With any other method, the path of an action is that of a name with a slash in it.
        methods = {"POST"} if _ACTION.search(route) else set(allowed.replace(",", " ").split()) - {"HEAD"}
        found |= {f"{method} {route}" for method in methods}
    return found


def asks(rows, world, *, is_hidden, in_turns=False):
    """The requests whose paths name the things of this world. Those that name nothing count as the team's own."""
    values = _FIXED_ARGUMENTS | {
        "pk": [job.pk for job in world.jobs],
        "name": [job.name for job in world.jobs] + [NEAR_MISS] * is_hidden,
        "team": [OTHER_TEAM if is_hidden else TEAM],
        "incident_id": [incident.id for incident in world.incidents],
    }
    values |= {argument: [value] for argument, value in world.people.items()}
    for position, (key, variants) in enumerate(rows.items()):
        method, _, route = key.partition(" ")
        arguments = _ARGUMENT.findall(route)
        if is_hidden and not set(arguments) - set(_FIXED_ARGUMENTS):
            continue
        is_for_steps = re.search("/(answer|approve|mark)", route)
        values["run_id"] = [run.id for run in world.runs if run.job.is_workflow or not is_for_steps]
        template = "/" + _ARGUMENT.sub("{}", route)
        for nth, chosen in enumerate(itertools.product(*(values[name] for name in arguments))):
            # To save time, only a thing's main address gets all of them. The others take turns.
            if in_turns and nth and (nth + position) % 4 and not (method == "GET" and _MAIN.search(route)):
                continue
            path = template.format(*(quote(str(value), safe="") for value in chosen))
            for index, data in enumerate(variants[:1] if nth or is_hidden else variants):
                yield Ask(key, method, path, data, is_hidden, is_basic=not (nth or index or route in _SLOW))


def _each(key, *values):
    return [{key: value} for value in values]


def _routes(resolver, prefix=""):
    for each in resolver.url_patterns:
        route = prefix + str(each.pattern)
        yield from _routes(each, route) if isinstance(each, URLResolver) else [route]
