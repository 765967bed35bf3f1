"""What the server does with a form that arrives twice, or without a session or a database."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.sessions.models import Session
from django.db import OperationalError, connections

from steadybeat.console.ui.submissions import repeats
from steadybeat.ledger import operations
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Marker
from tests.support import engine
from tests.support.console import PASSWORD, Page, account, client_for, quick_hashing

KEY = {"steadybeat_submission": "1-2-3-4"}


@pytest.fixture
def admin(db):
    return client_for("admin")


def send_twice(client, path, **typed):
    """The second answer, as after a double click, which discards the first."""
    form = Page(client.get(path)).form | typed
    client.post(path, form)
    return Page(client.post(path, form, follow=True)).text


@pytest.mark.every_database
def test_create_save_and_delete_act_once_with_one_message(admin):
    created = send_twice(admin, "/jobs/new/", name="report", executor="noop", schedule="manual")
    job = engine.job("report")
    saved = send_twice(admin, f"/jobs/{job.pk}/edit/", description="new")
    assert engine.job("report").version == job.version + 1
    deleted = send_twice(admin, f"/jobs/{job.pk}/delete/")
    assert [created.count("Saved “"), saved.count("Saved “"), deleted.count("Deleted “")] == [1, 1, 1]
    assert not Job.objects.filter(name="report").exists()


@pytest.mark.every_database
def test_repeat_waits_for_the_first_answer(admin, monkeypatch):
    job = engine.define()
    has_begun, is_waiting, calls = threading.Event(), threading.Event(), []
    claim, real_pause = repeats._claim, operations.pause

    def pause(name, **options):
        calls.append(name)
        has_begun.set()
        assert is_waiting.wait(60)
        return real_pause(name, **options)

    def send():
        try:
            client = client_for()
            client.cookies = admin.cookies
            return client.post("/jobs/act/", KEY | {"pause": job.pk})["Location"]
        finally:
            connections.close_all()

    monkeypatch.setattr(operations, "pause", pause)
    monkeypatch.setattr(repeats, "_claim", lambda name: claim(name) or is_waiting.set())
    with ThreadPoolExecutor() as pool:
        first = pool.submit(send)
        assert has_begun.wait(60)
        assert [send(), first.result()] == ["/jobs/", "/jobs/"]
    assert calls == ["job"]


def test_same_form_acts_anew_after_another_act_or_a_while(admin, clock):
    job = engine.define()
    for verb in ("pause", "resume", "pause"):
        admin.post("/jobs/act/", KEY | {verb: job.pk})
        assert engine.job().paused == (verb == "pause")
    operations.resume("job", actor="someone else")
    clock.advance(seconds=301)
    admin.post("/jobs/act/", KEY | {"pause": job.pk})
    assert engine.job().paused
    assert Marker.objects.filter(name__startswith="submission:").count() == 1


def test_another_user_gets_no_answer_of_the_first(admin):
    job = engine.define()
    admin.post("/jobs/act/", KEY | {"pause": job.pk})
    assert client_for("viewer").post("/jobs/act/", KEY | {"pause": job.pk}).status_code == 403


def test_act_without_a_session_is_reported_after_the_login(db):
    job = engine.define()
    account("ann", "operator")
    client = client_for()
    login = Page(client.post("/jobs/act/", {"pause": job.pk}, follow=True))
    with quick_hashing():
        page = Page(client.post("/login/", login.form | {"username": "ann", "password": PASSWORD}, follow=True))
    assert ("your last action was not done" in page.text, engine.job().paused) == (True, False)


def test_form_without_a_session_is_handed_back_and_not_stored(db):
    page = Page(client_for().post("/jobs/new/", KEY | {"description": '"><b>'}), 403)
    assert ("This was not done" in page.text, page.form["description"]) == (True, '"><b>')
    assert PASSWORD not in Page(client_for().post("/password/", KEY | {"old_password": PASSWORD}), 403).html
    assert not Session.objects.exists()


@pytest.mark.parametrize(
    ("module", "function", "said"), [(database, "now", "was not done"), (operations, "pause", "may not have been done")]
)
def test_outage_says_what_is_known_and_hands_the_form_back(admin, monkeypatch, module, function, said):
    def fail(*_, **__):
        raise OperationalError("the server has gone")

    job = engine.define()
    with monkeypatch.context() as patch:
        patch.setattr(module, function, fail)
        page = Page(admin.post("/jobs/act/", KEY | {"pause": job.pk}), 503)
    assert said in page.text
    assert "Paused “job”" in Page(admin.post("/jobs/act/", page.form, follow=True)).text
