"""Visits every address as members of one team, and looks for any trace of the jobs that they may not see."""

import difflib
import re

import pytest

from steadybeat.access.roles import USER_ROLES, Role
from steadybeat.console.executors import load_executors
from steadybeat.ledger.models import Job, Run
from tests.support.walk import addresses, worlds
from tests.support.walk.addresses import API, NOT_FOUND, Closed, asks
from tests.support.walk.walkers import Walker, all_rows, comparable, planted_in, undone
from tests.support.walk.worlds import OWN_JOBS, TEAM

SHOWN_OF_A_JOB = {
    f"ours-{place}" for place in ("description", "tag", "setting", "actor", "log", "output", "reason", "item", "mute")
}


@pytest.fixture
def own(clock):
    clock.set("00:10")
    load_executors()
    return worlds.own_world()


@pytest.fixture
def admin(own):
    return Walker.user("admin", **{TEAM: Role.ADMIN})


def test_the_walk_knows_every_address(own):
    assert set(addresses.table(own, own)) == addresses.served(), "see tests/support/walk/addresses.py"


def test_a_team_gets_the_same_answers_whether_or_not_other_jobs_exist(own, admin, clock):
    """So a hidden id answers as an unknown one does, and no count or chart includes a hidden job."""
    of_jobs = Walker.token("token of two jobs", Role.ADMIN, jobs=OWN_JOBS, groups=[TEAM])
    walkers = [
        admin,
        of_jobs,
        viewer := Walker.user("viewer", **{TEAM: Role.VIEWER}),
        Walker.user("operator", **{TEAM: Role.OPERATOR}),
        *(Walker.token(f"{role.word} token", role, teams=[TEAM], groups=[TEAM]) for role in USER_ROLES),
    ]
    own_rows = all_rows()
    own_ids = {str(each.id) for each in (*Run.objects.all(), *own.incidents)}
    with undone(), pytest.MonkeyPatch.context() as monkeypatch:
        hidden = worlds.hidden_world(clock, monkeypatch)
        rows = all_rows()
        table = addresses.table(own, hidden)
        visits = [
            (walker, ask, walker.send(ask, rows))
            for ask in (*asks(table, own, is_hidden=False), *asks(table, hidden, is_hidden=True, in_turns=True))
            for walker in walkers
            if ask.is_basic or walker is admin or (walker is of_jobs and API in ask.route)
        ]
    closed = {route for route, variants in table.items() if isinstance(variants, Closed)}

    def fault_of(walker, ask, answer):
        if found := leak_in(ask, answer) or change_in(answer, rows - own_rows):
            return found
        if "Location: /login/" in answer.text:
            return ""
        if (ask.is_hidden and answer.status < 400) or (ask.route in closed and answer.status not in (401, 403)):
            return "is not refused"
        if walker not in (admin, of_jobs, viewer):
            return ""
        return difference(*(comparable(each, own_ids) for each in (walker.send(ask, own_rows), answer)))

    report({f"{walker.name}: {ask}": fault_of(walker, ask, answer) for walker, ask, answer in visits})

    # A walk that is refused everywhere would prove nothing.
    basic = [(ask, answer) for walker, ask, answer in visits if walker is admin and ask.is_basic and not ask.is_hidden]
    assert {ask.route for ask, answer in basic if answer.status in (401, 403, 404, 422)} == closed | NOT_FOUND
    for walker in walkers:
        seen = " ".join(answer.text for who, _, answer in visits if who is walker)
        assert set(re.findall(r"ours-[a-z]+", seen)) >= SHOWN_OF_A_JOB, walker.name


def test_a_global_admin_is_shown_what_the_walk_looks_for(own, clock, monkeypatch):
    root = Walker.user("root", Role.ADMIN)
    hidden = worlds.hidden_world(clock, monkeypatch)
    rows = all_rows()
    table = {route: variants[:1] for route, variants in addresses.table(own, hidden).items() if "GET" in route}
    table["GET jobs/"] = [{"state": "retired"}]
    plan = [*asks(table, own, is_hidden=False), *asks(table, hidden, is_hidden=True)]
    seen = planted_in(" ".join(root.send(ask, rows).text for ask in plan if ask.is_basic or API in ask.route))
    # No address shows an event's payload until a step gets it.
    assert planted_in(" ".join(rows)) - seen == {"hush-payload"}
    assert seen >= {"hush_task", "hush-docstring", "hush_field", "hush-default"}


def test_a_global_viewer_changes_only_the_jobs_of_its_team(own, clock, monkeypatch):
    walker = Walker.user("auditor", Role.VIEWER, **{TEAM: Role.ADMIN})
    own_rows = all_rows()
    hidden = worlds.hidden_world(clock, monkeypatch)
    rows = all_rows()
    table = addresses.table(own, hidden)
    plan = [
        ask
        for ask in (*asks(table, own, is_hidden=False), *asks(table, hidden, is_hidden=True))
        if ask.method != "GET" and (ask.is_basic or not ask.is_hidden)
        # It may follow the jobs that it sees, and answer their approvals.
        if not re.search("after hush|wait_for|signoff", str(ask.data))
    ]
    report({str(ask): change_in(walker.send(ask, rows), rows - own_rows) for ask in plan})


def test_jobs_that_wait_for_each_other_show_nothing_across_teams(own, admin, clock):
    tangled = worlds.entangle(own, clock)
    rows = all_rows()
    others = Job.objects.filter(team=worlds.OTHER_TEAM)
    hidden_ids = [*(str(run.id) for run in Run.objects.filter(job__in=others)), *(f"/jobs/{job.pk}/" for job in others)]
    table = {route: each[:1] for route, each in addresses.table(own, own).items() if re.match("GET|DELETE", route)}
    table |= {f"GET {API}{name}": [{}, {"job": "heir"}] for name in ("changes", "incidents", "alerts", "runs")}
    report({str(ask): leak_in(ask, admin.send(ask, rows), hidden_ids) for ask in asks(table, tangled, is_hidden=False)})


@pytest.mark.parametrize("route", ["POST jobs/new/", f"POST {API}jobs"])
def test_a_taken_name_tells_nothing_else_of_its_job(admin, clock, monkeypatch, route):
    hidden = worlds.hidden_world(clock, monkeypatch)
    rows = all_rows()
    names = ["hush-payroll", "hush-teamless", "hush-kept", "hush-retired", "hush-moved", "hush-close"]
    drafts = [{"name": name, "executor": "noop", "schedule": "manual", "team": TEAM} for name in names]
    answers = {ask.data["name"]: admin.send(ask, rows) for ask in asks({route: drafts}, hidden, is_hidden=False)}
    first, *others = (comparable(answer, ()).replace(name, "NAME") for name, answer in answers.items())
    assert "name is taken" in first
    assert not planted_in(first)
    assert not any(answer.changed for answer in answers.values())
    report({name: difference(first, other) for name, other in zip(names[1:], others, strict=True)})


def test_other_names_that_teams_share_tell_nothing_of_who_has_them(admin, clock, monkeypatch):
    hidden = worlds.hidden_world(clock, monkeypatch)
    rows = all_rows()
    wait = {"executor": None, "steps": {"s": {"wait_for": {"event": "hush-awaited"}, "timeout": "1h"}}}
    changes = [wait, {"locks": {"hush-lock": 5}}, {"name": "hush-executor"}, {"name": "hush_task.send"}]
    drafts = [{"name": "new", "executor": "noop", "schedule": "manual", "team": TEAM} | each for each in changes]
    for ask in asks({f"POST {API}jobs": drafts}, hidden, is_hidden=False):
        answer = admin.send(ask, rows)
        assert (answer.status, answer.changed, leak_in(ask, answer)) == (422, set(), ""), ask


def test_a_metrics_token_opens_nothing_else(own):
    walker = Walker.token("prometheus", Role.METRICS)
    rows = all_rows()
    plan = [ask for ask in asks(addresses.table(own, own), own, is_hidden=False) if ask.is_basic]
    answers = {ask.route: walker.send(ask, rows) for ask in plan}
    public = {"GET login/", "POST login/", "GET logged-out/", "GET htmx.js", "GET healthz", "GET readyz"}
    assert {route for route, answer in answers.items() if answer.status < 300} - public == {"GET metrics"}
    assert not [route for route, answer in answers.items() if answer.changed or "ours-" in answer.text]


def report(faults):
    if lines := [f"{request}: {fault}" for request, fault in faults.items() if fault]:
        pytest.fail("\n".join([f"{len(lines)} of {len(faults)} requests are at fault:", *lines]), pytrace=False)


def leak_in(ask, answer, hidden_ids=()):
    """An answer may repeat what was asked."""
    found = (planted_in(answer.text) - planted_in(str(ask))) | {each for each in hidden_ids if each in answer.text}
    return f"shows {', '.join(sorted(found))}" if found else ""


def change_in(answer, hidden_rows):
    touched = [row for row in answer.changed if row in hidden_rows or planted_in(row)]
    return f"changes {min(touched)[:200]}" if touched else ""


def difference(expected, found):
    if expected == found:
        return ""
    lines = difflib.unified_diff(*(re.split(r'\n|, (?=")', text) for text in (expected, found)), n=0, lineterm="")
    return "differs: " + " ".join(line.strip()[:160] for line in list(lines)[3:9])
