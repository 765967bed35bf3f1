"""Changes shows old and new values, and no secret."""

import json
import subprocess
import sys

import pytest

from steadybeat.ledger.models import Change, Job, Origin
from tests.support import engine, periodic
from tests.support.api import Api
from tests.support.console import Page, client_for

MASK = "********"


def latest(api):
    return api.get("/changes", job="job")["items"][0]["detail"]


def call(**settings):
    engine.define(executor="celery:shop.bill", settings=settings, origin=Origin.FILE)


def test_plain_values_are_shown_and_secrets_are_not_even_stored(db):
    call(args=["card-1"], kwargs={"region": "eu", "password": "hunter2", "url": "db://u:hunter2@a/", "key": "hunter2"})
    call(args=["card-2"], kwargs={"region": "us", "password": "hunter3", "url": "db://u:hunter3@two/", "key": MASK})
    of_kwargs = {
        "settings.kwargs.region": ["eu", "us"],
        "settings.kwargs.password": [MASK, MASK],
        "settings.kwargs.url": [f"db://u:{MASK}@a/", f"db://u:{MASK}@two/"],
        "settings.kwargs.key": [MASK, MASK],
    }
    assert latest(Api("operator")) == {"differences": of_kwargs | {"settings.args": [["card-1"], ["card-2"]]}}
    assert latest(Api("viewer")) == {"differences": of_kwargs | {"settings.args": [[MASK], [MASK]]}}
    assert "hunter" not in json.dumps(list(Change.objects.values_list("detail")))
    for role in ("viewer", "operator"):
        client = client_for(role)
        for path in ("/ops/jobs/activity/", f"/ops/jobs/jobs/{engine.job().pk}/changes/"):
            page = Page(client.get(path))
            assert "settings.kwargs.region eu us settings.kwargs.password changed" in page.text
            assert ("card-" in page.html) == (role == "operator")


def test_the_values_of_an_executor_that_is_not_loaded_are_masked(db):
    engine.define(executor="probe", settings={"gate": "hunter2"})
    Job.objects.update(executor="elsewhere")
    engine.define(executor="probe", settings={"gate": "open"})
    assert latest(Api("admin"))["differences"] == {"executor": ["elsewhere", "probe"], "settings.gate": [MASK, "open"]}


def test_viewers_do_not_see_the_arguments_of_steps(db):
    def step(card):
        return {"executor": "celery:shop.bill", "settings": {"args": [card]}}

    engine.define(executor=None, steps={"a": step("card-1")})
    engine.define(executor=None, steps={"a": step("card-2"), "b": step("card-3")})
    assert json.dumps(latest(Api("operator"))).count("card-") == 3
    assert "card-" not in json.dumps(latest(Api("viewer")))


def test_a_long_value_is_cut_to_where_it_differs_and_many_are_counted(db):
    call(kwargs={"text": "a" * 5000 + "old" + "z" * 5000})
    call(kwargs={"text": "a" * 5000 + "new" + "z" * 5000} | {f"n{number}": number for number in range(60)})
    detail = latest(Api("viewer"))
    assert detail["differences"]["settings.kwargs.text"] == [
        f"…{'a' * 60}{word}{'z' * 187}…" for word in ("old", "new")
    ]
    assert (len(detail["differences"]), detail["more"]) == (50, 11)


def test_an_edit_of_a_row_has_its_detail(clock):
    periodic.switch()
    periodic.create(**periodic.every(1), kwargs='{"days": 1}')
    periodic.update(**periodic.every(2), kwargs='{"days": 7}', enabled=False, one_off=True)
    periodic.reconcile()
    assert latest(Api("viewer"))["differences"] == {
        "schedule": ["every 1m", "every 2m"],
        "enabled": [None, False],
        "one_off": [False, True],
        "settings.kwargs.days": [1, 7],
    }


@pytest.mark.timeout(120)
def test_an_edit_in_the_django_admin_names_who_made_it(tmp_path):
    command = [sys.executable, "-m", "tests.projects.admin_host", str(tmp_path / "host.sqlite3")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [
        ["django-celery-beat", "created", []],
        ["django-admin:ann", "updated", ["settings.kwargs.days"]],
        ["django-celery-beat", "updated", ["description"]],
        ["django-admin:ann", "updated", ["schedule"]],
        ["django-admin:ann", "retired", []],
    ]
