"""What an admin of a team may define, through the API and the editor."""

import pytest
from django.test import override_settings
from pydantic import BaseModel

from steadybeat import Executor
from steadybeat.access import accounts, tokens
from steadybeat.access.roles import Role
from steadybeat.console.executors import load_executors
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.registry import LoadError, registry
from steadybeat.executors.secrets import MASK
from steadybeat.ledger import operations
from steadybeat.ledger.authoring import editing
from steadybeat.ledger.authoring.author import Author
from steadybeat.ledger.errors import NotAllowedError, NotFoundError
from steadybeat.ledger.jobs import channel_names
from steadybeat.ledger.models import Job, Origin, Scope
from steadybeat.ledger.models.job import BEAT_SCHEDULE
from steadybeat.ledger.workflows import following
from tests.support import engine, waits
from tests.support.api import Api, as_a_host
from tests.support.console import Page, account, client_for
from tests.support.engine import define

TAKEN = "name: this name is taken; choose another"
TASK = "celery:billing.charge"


class Payroll(Executor):
    """Pays the salaries."""

    type = "payroll"
    teams = ("finance",)

    class Settings(BaseModel):
        bonus_pool: int = 0

    def do_execute(self, run): ...


class Function(Payroll):
    type = "task:books.close"
    teams = ()
    listed = False


class Shell(Payroll):
    type = "a-shell"
    teams = ()
    runs_code = True


@pytest.fixture(autouse=True)
def code(db, monkeypatch):
    load_executors()
    for executor in (Payroll, Function, Shell):
        monkeypatch.setitem(registry.executors, executor.type, executor)
    monkeypatch.setattr(registry, "celery_tasks", lambda: ["billing.charge"])


@pytest.fixture
def host():
    with as_a_host():
        yield


@pytest.fixture
def support(host):
    return token("support", teams=["support"])


def token(name, role=Role.ADMIN, **held_to):
    api = Api()
    api.client.defaults["HTTP_AUTHORIZATION"] = f"Bearer {tokens.create(name, role, actor='test', **held_to)}"
    return api


def member(name, **roles):
    account(name)
    for team, role in roles.items():
        accounts.set_role(name, role, actor="test", team=team)
    return client_for(user=accounts.get_user(name))


def create(api, name="job", expect=201, **keys):
    body = {"name": name, "schedule": "manual", "team": "support", "executor": None if "steps" in keys else "noop"}
    return api.post("/jobs", body | keys, expect=expect)


def refusal(api, name="job", **keys):
    return create(api, name, 422, **keys)["detail"]


def patch(api, name="job", expect=200, **keys):
    return api.call("PATCH", f"/jobs/{name}", {"version": engine.job(name).version, **keys}, expect=expect)


def refused_fields(api, name="job", **keys):
    return [error["field"] for error in patch(api, name, 422, **keys)["errors"]]


def waiting_for(**awaited):
    return {"wait": {"wait_for": awaited, "timeout": "1h"}}


def test_a_job_stays_in_the_teams_of_its_admin(support):
    assert refusal(support, team=None).endswith('may leave a job without one; give "support"')
    assert refusal(support, team="finance") == 'team "finance": you are an admin only in "support"'
    assert create(support, tags=["b", "a"])["tags"] == ["a", "b"]
    support.call("PUT", "/jobs/job", {"version": 1, "executor": "noop", "schedule": "@daily"}, expect=422)
    assert refused_fields(support, team="finance") == refused_fields(support, team=None) == ["team"]
    assert patch(token("both", teams=["support", "sales"]), team="sales")["team"] == "sales"
    patch(support, expect=404, team="support")


def test_a_token_that_is_held_to_names_edits_its_jobs_but_cannot_move_or_create_them(host):
    define(team="support")
    api = token("ci", jobs=["job"])
    assert patch(api, schedule="every 1h")["schedule"] == "every 1h"
    assert refused_fields(api, team="sales") == refused_fields(api, team=None) == ["team"]
    api.call("DELETE", "/jobs/job", expect=204)
    assert "cannot create jobs" in create(api, expect=403)["detail"]


@pytest.mark.every_database
@pytest.mark.parametrize(("sees", "error"), [(["support"], NotFoundError), (["support", "sales"], NotAllowedError)])
def test_rights_are_checked_on_the_job_as_it_is_when_locked(sees, error):
    author = Author("sam", Scope(frozenset(sees)), Scope(frozenset(["support"])))
    spec = define(team="sales", origin=Origin.FIRST_USE).spec.model_copy(update={"team": "support"})
    for act in (
        lambda: editing.replace(author, spec, version=1),
        lambda: editing.set_policies(author, "job", {"team": "support"}, version=None),
        lambda: editing.delete(author, "job"),
    ):
        with pytest.raises(error):
            act()
    assert (engine.job().team, engine.job().version) == ("sales", 1)


def test_a_name_that_belongs_to_something_hidden_is_only_said_to_be_taken(support, monkeypatch):
    monkeypatch.setattr(registry, "beat_entries", lambda: ["entry"])
    for name in ("followed", "awaited"):
        define(name)
    define("follower", "after followed", team="finance")
    waits.define(wait={"wait_for": {"job": "awaited"}})
    for name in ("followed", "awaited"):
        operations.delete(name, actor="test")
    define("in-a-file", origin=Origin.FILE, team="finance")
    define("used", origin=Origin.FIRST_USE)
    define("retired", team="finance")
    engine.retire("retired")
    before = list(Job.objects.values())
    stored = ["follower", "in-a-file", "used", "retired"]
    for name in (*stored, "followed", "awaited", "payroll", "task:books.close", "billing.charge", "entry"):
        assert (name, refusal(support, name)) == (name, TAKEN)
    assert "gets all enqueued runs" in refusal(support, "noop")
    assert list(Job.objects.values()) == before
    create(token("finance", teams=["finance"]), "payroll", executor="payroll", team="finance")


def test_a_job_that_appears_during_a_creation_is_not_taken_over(support, monkeypatch):
    define(origin=Origin.FIRST_USE)
    lock = editing.definition.lock_by_name
    looks = iter([lambda *_: []])
    monkeypatch.setattr(editing.definition, "lock_by_name", lambda *given: next(looks, lock)(*given))
    assert refusal(support) == TAKEN
    assert (engine.job().origin, engine.job().team) == ("first-use", "")


def test_a_new_job_does_not_get_the_history_of_another_teams_retired_one(host):
    retired = define(team="finance")
    engine.retire("job")
    create(Api("admin"))
    assert list(Job.objects.order_by("pk").values_list("name", "team")) == [
        (f"job (retired {retired.pk})", "finance"),
        ("job", "support"),
    ]


def test_a_team_may_create_again_its_own_job_that_another_follows(support):
    create(support)
    create(Api("admin"), "follower", schedule="after job", team="finance")
    support.call("DELETE", "/jobs/job", expect=204)
    assert refusal(token("sales", teams=["sales"]), team="sales") == TAKEN
    create(support)
    engine.execute(engine.run_now(), output=1)
    assert [run.follows["output"] for run in engine.runs("follower")] == [1]


@pytest.mark.parametrize("name", ["close", "clos", "payroll", "billing.charge"])
def test_a_hidden_job_cannot_be_told_from_an_unknown_one(support, name):
    define("close", team="finance")
    assert refusal(support, schedule=f"after {name}") == f'schedule: no job "{name}" that you may see'
    assert refusal(support, steps=waiting_for(job=name)).endswith(f': no job "{name}" that you may see')


def test_a_link_to_a_hidden_job_survives_edits_and_a_loop_does_not_name_it(support):
    define("first", team="support")
    define("hidden", "after first", team="finance")
    define("last", "after hidden", team="support")
    assert patch(support, "last", description="Ours")["schedule"] == "after hidden"
    loop = patch(support, "first", 422, schedule="after last")["detail"]
    assert loop == "schedule: jobs would follow each other in a loop"
    assert refusal(support, schedule="after firs").endswith('did you mean "first"?')


@pytest.mark.every_database
def test_outputs_do_not_reach_a_team_from_another_job_that_takes_a_name_it_awaits(clock, support):
    create(support)
    create(support, "follower", schedule="after job")
    create(support, "flow", steps=waiting_for(job="job"))
    support.call("DELETE", "/jobs/job", expect=204)
    run = waits.start()
    patch(support, "flow", steps={"other": {"executor": "noop"}})
    define(origin=Origin.FILE, team="finance")
    patch(support, "follower", description="Saved again")
    engine.execute(engine.run_now(), output="salaries")
    waits.reap()
    assert (engine.runs("follower"), waits.step(run).status) == ([], "queued")
    clock.advance(minutes=1)
    for _ in range(2):
        following.review()
        engine.execute(engine.run_now(), output="salaries")
    assert [(run.cause, run.follows) for run in engine.runs("follower")] == [("leader-gone", None)]
    patch(Api("admin"), "follower")
    engine.execute(engine.run_now(), output="shared")
    assert [run.follows["output"] for run in engine.runs("follower")[1:]] == ["shared"]


def test_a_wait_for_another_teams_job_does_not_tell_its_schedule():
    define(schedule="@hourly", team="finance")
    define("flow", executor=None, steps=waiting_for(job="job"), team="support")
    assert waits.step(waits.start()).reason == 'waiting for the job "job" to succeed'


@pytest.mark.parametrize(
    "executor",
    ["payroll", "payrol", f"{__name__}.Payroll", "task:books.close", "billing.charge", "billing.charg", TASK],
)
def test_code_that_is_not_offered_to_a_team_seems_not_to_exist(support, executor):
    call = {"executor": executor, "settings": {"bonus": 1}}
    expected = f'no executor "{executor}"; a team\'s admin may use only the executors that are offered to the team'
    assert refusal(support, **call) == f"{expected}, and no Celery task"
    assert refusal(support, steps={"a": call}) == f"steps.a.executor: {expected}, and no Celery task"


def test_seeing_a_celery_task_is_not_enough_to_call_it():
    author = Author("sam", administers=Scope(frozenset(["support"])))
    for executor in (TASK, "task:books.close"):
        spec = parse_job({"name": "job", "schedule": "manual", "executor": executor, "team": "support"})
        with pytest.raises(ValueError, match="which takes an admin of the whole installation"):
            editing.create(author, spec)


def test_an_executor_is_kept_for_its_teams_whoever_saves_or_moves_the_job(host):
    kept = '"payroll" is kept for other teams than "support"'
    define("used", executor="payroll", origin=Origin.FIRST_USE, team="finance")
    create(Api("admin"), executor="payroll", team="finance")
    for api in (token("global"), token("both", teams=["finance", "support"])):
        assert kept in refusal(api, "other", executor="payroll")
        assert kept in refusal(api, "other", steps={"a": {"executor": "payroll"}})
        assert kept in patch(api, expect=422, team="support")["detail"]
        assert kept in api.post("/jobs/used/policies", {"team": "support"}, expect=422)["detail"]


@pytest.mark.parametrize("teams", ["finance", [""], ["a,b"], [" finance"], [1], None])
def test_an_executors_teams_are_checked_when_it_is_registered(teams):
    with pytest.raises(LoadError, match=r"Bad\.teams"):
        registry.register(type("Bad", (Payroll,), {"type": "bad", "teams": teams}))


def test_a_team_may_reschedule_a_celery_task_but_not_change_the_call(support):
    call = {"args": [1], "kwargs": {"shop": 1, "password": "hush"}}
    define(executor=TASK, settings=call, parameters=["shop"], team="support")
    patch(support, schedule="every 5m", retry={"attempts": 2})
    assert engine.job().settings == call
    shown = [api.get("/jobs/job")["definition"]["settings"]["args"] for api in (support, Api("viewer"))]
    assert shown == [[1], [MASK]]
    for key, value in {"settings": {"args": [2]}, "parameters": ["args"], "queue": "other"}.items():
        assert refused_fields(support, **{key: value}) == [key]
    assert refused_fields(support, executor="noop", settings=None) == ["executor"]
    support.post("/jobs/job/run", {"settings": {"args": [2]}}, expect=403)
    support.post("/jobs/job/run", {"settings": {"options": {"queue": "other"}}}, expect=403)
    support.post("/jobs/job/run", {"settings": {"kwargs": {"shop": 2}}})
    define("row", executor=TASK, origin=Origin.BRIDGE, team="support")
    support.post("/jobs/row/policies", {"parameters": ["args"]}, expect=422)
    assert support.post("/jobs/row/policies", {"tags": ["eu"], "timeout": "1m"})["tags"] == ["eu"]
    create(support, "own", executor="probe")
    assert support.post("/jobs/own/run", {"settings": {"seconds": 1}})["status"] == "queued"


def test_a_step_that_calls_a_celery_task_cannot_be_copied_or_given_other_arguments(support, monkeypatch):
    class Charge:
        def run(self, shop=0): ...

    monkeypatch.setattr(registry, "find_celery_task", lambda name: Charge())
    step = {"executor": TASK}
    define(executor=None, steps={"a": step}, team="support")
    patch(support, steps={"a": step, "b": {"executor": "noop"}})
    assert refused_fields(support, steps={"a": step, "b": step}) == ["steps.b.executor"]
    assert refused_fields(support, settings={"shop": 2}) == ["steps.a.settings"]
    assert refused_fields(support, parameters=["shop"]) == ["steps.a.parameters"]
    support.post("/jobs/job/run", {"settings": {"shop": 2}}, expect=403)
    patch(support, steps={"b": {"executor": "noop"}})


def test_code_and_secrets_need_a_global_admin_even_where_the_console_may_use_them(support, code_and_secrets_allowed):
    secret = {"url": "https://bank.example/", "key": "${secret:BANK}"}
    assert refusal(support, executor="a-shell").startswith("executor: it runs code, which takes an admin of the whole")
    assert refusal(support, settings=secret).startswith("settings: it refers to a secret")
    assert "it refers to a secret" in refusal(support, settings=secret, steps={"a": {"executor": "noop"}})
    create(Api("admin"), settings=secret)
    patch(support, schedule="@daily")
    assert refused_fields(support, settings=secret | {"url": "https://other.example/"}) == ["settings"]


@pytest.fixture
def code_and_secrets_allowed():
    with override_settings(STEADYBEAT_ALLOW_CONSOLE_COMMANDS=True, STEADYBEAT_ALLOW_CONSOLE_SECRETS=True):
        yield


@pytest.mark.every_database
def test_a_team_cannot_join_the_locks_or_events_of_another(support):
    steps = waiting_for(event="paid") | {"a": {"executor": "noop", "locks": "bänk"}}
    define("close", executor=None, steps=steps, team="finance")
    assert refusal(support, locks="bänk").startswith('locks: the lock "bänk" is taken')
    assert 'the event "paid" is taken' in refusal(support, steps=waiting_for(event="paid"))
    create(support, "own", locks=["paid", "BÄNK"])
    create(support, "own-too", locks="paid")
    create(Api("admin"), locks="bänk")
    patch(support, description="Shares the lock")
    assert refused_fields(support, locks={"bänk": 5}) == ["locks"]


def test_an_unknown_channel_is_refused_without_naming_others(support, monkeypatch):
    monkeypatch.setattr(channel_names, "_own_names", lambda: ["finance"])
    define("row", origin=Origin.BRIDGE, team="support")
    typo = {"alerts": {"channels": ["financ"]}}
    for detail in (refusal(support, **typo), support.post("/jobs/row/policies", typo, expect=422)["detail"]):
        assert detail.endswith('has no channel "financ"')


def test_the_list_and_bulk_actions_keep_to_the_scope(support):
    define("a", team="support", tags=["eu"])
    define("b", team="support")
    define("c", team="finance", tags=["eu"])
    admin = Api("admin")
    for api, query, expected in [
        (support, {}, "ab"),
        (support, {"tag": "eu"}, "a"),
        (support, {"team": "finance"}, ""),
        (admin, {"team": "finance"}, "c"),
    ]:
        assert "".join(job["name"] for job in api.everything("/jobs", **query)) == expected
    results = support.post("/bulk", {"action": "pause", "jobs": ["a", "c", "d"]})
    assert [each["error"] for each in results] == [None, 'no job named "c"', 'no job named "d"']
    for path, body in (("/events", {"name": "paid"}), ("/mute", {"duration": "1h"}), ("/unmute", None)):
        support.post(path, body, expect=403)


def test_a_bulk_action_needs_the_role_for_each_job():
    define("a", team="support")
    define("b", team="sales")
    client = member("sam", support=Role.OPERATOR, sales=Role.VIEWER)
    results = client.post("/api/v1/bulk", {"action": "pause", "jobs": ["a", "b"]}, "application/json").json()
    assert results[1]["error"] == "this needs the role operator for this job, and yours is viewer"
    assert (engine.job("a").paused, engine.job("b").paused) == (True, False)


def test_an_approval_for_a_team_takes_an_operator_of_that_very_team(support):
    define("flow", executor=None, steps={"wait": {"approval": "finance", "timeout": "1h"}}, team="support")
    path = f"/runs/{waits.start().id}/approve"
    both = ["support", "finance"]
    for api in (support, Api("admin"), token("reader", Role.VIEWER, teams=both)):
        assert "in the team of that name" in api.post(path, {"step": "wait"}, expect=403)["detail"]
    token("blind", teams=["finance"]).post(path, {"step": "wait"}, expect=404)
    assert token("cfo", Role.OPERATOR, teams=both).post(path, {"step": "wait"})["output"]["by"] == "token:cfo"


def test_the_editor_offers_a_teams_admin_only_their_teams_and_executors():
    client = member("sam", support=Role.ADMIN, sales=Role.VIEWER)
    page = Page(client.get("/jobs/new/"))
    options = {attrs["value"] for tag, attrs in page.tags if tag == "option"}
    assert options & {"noop", "support", "sales", "payroll", "a-shell", TASK} == {"noop", "support"}
    typed = page.form | {"name": "job", "executor": "noop", "schedule": "manual", "tags": "eu, daily"}
    assert Page(client.post("/jobs/new/", typed | {"team": "sales"}), 400).marked_fields() == {"team"}
    assert client.post("/jobs/new/preview/", typed).status_code == 200
    assert client.post("/jobs/new/", typed).status_code == 302
    assert (engine.job().team, engine.job().tags) == ("support", ("daily", "eu"))
    for response, status in [
        (client.get("/jobs/new/?executor=payroll"), 200),
        (client.post("/jobs/new/", typed | {"name": "other", "executor": "payroll"}), 400),
    ]:
        html = Page(response, status).html
        assert "bonus_pool" not in html
        assert "salaries" not in html


@pytest.mark.parametrize("origin", [Origin.BRIDGE, Origin.CODE])
def test_the_editor_moves_a_job_of_celery_beat_between_the_teams_of_its_admin(origin):
    client = member("sam", support=Role.ADMIN, sales=Role.ADMIN)
    assert Page(client.get("/jobs/new/")).form["team"] == ""
    assert Page(client.get("/jobs/new/?team=sales")).form["team"] == "sales"
    path = f"/jobs/{define(executor=TASK, origin=origin, team='support').pk}/edit/"
    Job.objects.update(owner=BEAT_SCHEDULE if origin == Origin.CODE else "1")
    form = Page(client.get(path)).form
    assert Page(client.post(path, form | {"team": ""}), 400).marked_fields() == {"team"}
    assert client.post(path, form | {"team": "sales", "tags": "eu"}).status_code == 302
    assert (engine.job().team, engine.job().tags, engine.job().origin) == ("sales", ("eu",), origin)
