"""The search in logs, errors, parameters and parts."""

# ruff: noqa: RUF001

import json
import time

import pytest
from django.test.utils import CaptureQueriesContext

import steadybeat as library
from steadybeat.executors.outcome import SUCCESS
from steadybeat.ledger.db import database
from steadybeat.ledger.models import EVERYTHING, Part, Run, Scope, Status
from steadybeat.ledger.runs import logs as notes
from steadybeat.ledger.runs import parts
from steadybeat.ledger.search import logs, scanning
from steadybeat.ledger.search.run_filter import RunFilter
from steadybeat.ledger.search.time_limit import OutOfTimeError, reading_until
from tests.support import engine
from tests.support.api import Api, as_a_host
from tests.support.billing import bill  # noqa: F401
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for

SLOW = {
    "postgresql": "SELECT pg_sleep(20)",
    "mysql": "SELECT COUNT(*) FROM seq_1_to_10000000000 WHERE seq % 7 = 9",
    "sqlite": "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s) SELECT COUNT(*) FROM s",
}


def found(text, scope=EVERYTHING, job=None, *, sees_arguments=True):
    result = logs.search(RunFilter(scope, job), text, 50, sees_arguments=lambda _: sees_arguments, seconds=60)
    assert result.rest is None
    return [(match.place, match.line) for match in result.items]


def log(run, *texts, status=Status.SUCCEEDED, reason=""):
    claim = engine.claim(run)
    notes.write_notes(run.id, [notes.Line(database.now(), 20, text) for text in texts], None)
    engine.report(claim, status, reason=reason)
    return run


@pytest.mark.every_database
@pytest.mark.usefixtures("bill")
def test_logs_errors_parameters_steps_and_parts_are_searched_latest_first(clock, monkeypatch):
    monkeypatch.setattr(scanning, "FIRST_COSTLY_WINDOW", 1)
    job = engine.define(overlap="allow")
    engine.define("billing", executor="bill", settings={"customer": 1})
    flow = engine.define("flow", executor=None, steps={"post": {"executor": "noop"}}, team="books")
    created_first = engine.run_now()
    log(engine.run_now(), "start", "first\nОТЧЁТ 4711 is 100% done\nlast", "4711 again")
    clock.advance(minutes=1)
    log(engine.run_now(), status=Status.FAILED, reason="no order 4711")
    clock.advance(minutes=1)
    log(engine.steps(engine.start_workflow(engine.run_now("flow")))["post"], "posted 4711")
    clock.advance(minutes=1)
    log(created_first, "x" * 500 + " 4711")
    mapped = engine.claim(engine.run_now())
    parts.store_new_parts(mapped, 0, [parts.NewPart("items", 1, {"order": 4711, "token": "hush"})])
    parts.spread(mapped, SUCCESS, [], {"items": 1})
    Part.objects.update(error="Traceback\nKeyError: 'ünknown'")
    library.enqueue("billing", {"customer": 4711, "tags": ["Отчёт", 'a"b']}, delay="1d")
    library.enqueue("billing", {"zip": "\u4711"}, delay="2d")

    assert found("4711") == [
        ("parameters", "customer: 4711"),
        ("part", "item.order: 4711"),
        ("log", f"…{'x' * 119} 4711"),
        ("log", "posted 4711"),
        ("error", "no order 4711"),
        ("log", "ОТЧЁТ 4711 is 100% done"),
    ]
    assert found("отчёт") == [("parameters", "tags.0: Отчёт"), ("log", "ОТЧЁТ 4711 is 100% done")]
    assert found('A"B') == [("parameters", 'tags.1: a"b')]
    assert found("ÜNKNOWN") == [("part", "KeyError: 'ünknown'")]
    assert [len(found(text)) for text in ("%", "47_1", "4%1", "hush")] == [1, 0, 0, 0]
    assert found("4711", Scope(teams=frozenset(["books"]))) == found("4711", job=flow) == [("log", "posted 4711")]
    assert [place for place, _ in found("4711", job=job)] == ["part", "log", "error", "log"]
    assert found("4711", Scope(teams=frozenset(["books"])), job) == []


@pytest.mark.usefixtures("bill")
def test_what_is_masked_cannot_be_found():
    engine.define("billing", executor="bill", settings={"customer": 1})
    engine.define("task", executor="celery:shop.charge")
    library.enqueue("billing", {"pin": "pin-***", "host": "https://me:hunter2@bank.example"})
    library.enqueue("task", {"args": ["card-4242"], "kwargs": {"token": "t-99", "n": 7}})
    assert [found(text) for text in ("pin-", "***", "hunter2", "me:h", "t-99")] == [[]] * 5
    assert found("bank.example") == [("parameters", "host: https://me:********@bank.example")]
    assert found("card-4") == [("parameters", "args.0: card-4242")]
    assert "card-4242" in Page(client_for("operator").get("/runs/search/?q=card-4")).text.replace(" ", "")
    assert "No kept run matches" in Page(client_for("viewer").get("/runs/search/?q=card-4")).text
    with as_a_host():
        viewer = Api("viewer")
        assert viewer.get("/logs", grep="card-4", limit=1) == viewer.get("/logs", grep="card-5", limit=1)
        assert len(Api("operator").get("/logs", grep="card-4")["items"]) == 1


@pytest.mark.usefixtures("bill")
def test_runs_that_match_only_in_a_secret_take_no_query_each():
    engine.define("billing", executor="bill", settings={"customer": 1})
    library.enqueue_many("billing", [{"pin": "hush"}] * 20)
    with CaptureQueriesContext(database.connection()) as made:
        assert found("hush") == []
    assert len(made) < 15


def test_a_search_that_runs_out_of_time_says_how_far_it_got_and_can_go_on(clock, monkeypatch):
    job = engine.define()
    for minute in range(5):
        clock.set(f"10:0{minute}")
        log(engine.run_now(), "order 4711" if minute == 0 else "another")
    monkeypatch.setattr(scanning, "FEW_RUNS", 0)
    monkeypatch.setattr(scanning, "FIRST_COSTLY_WINDOW", 1)
    monkeypatch.setattr(logs, "SECONDS", 0)
    cut = steadybeat("logs", "--grep", "4711")
    assert cut.stdout == "Nothing found so far.\n"
    assert "runs that ended before 2026-06-01 10:03:00 UTC were not searched" in cut.stderr
    cursor = cut.stderr.split("--cursor ")[1].partition(",")[0]
    assert "order 4711" in steadybeat("logs", "job", "--grep", "4711", "--cursor", cursor, "--time-limit", "1m").stdout

    client = client_for("viewer")
    path = f"/jobs/{job.pk}/logs/search/"
    page = Page(client.get(path, {"q": "4711"}))
    assert "have not been searched: Mon, Jun 1, 10:03" in page.text
    while further := page.link(rel="next"):
        page = Page(client.get(path + further))
    assert page.link(href=f"/runs/{engine.runs()[0].id}/")
    with as_a_host():
        api = Api("viewer")
        first = api.get("/logs", grep="4711")
        assert first == json.loads(steadybeat("logs", "--grep", "4711", "--json").stdout)
        assert (first["timed_out"], first["searched_to"]) == (True, "2026-06-01T10:03:00+00:00")
        assert [item["line"] for item in api.everything("/logs", grep="4711")] == ["order 4711"]
        assert api.everything("/logs", grep="4711", since="3m") == []


@pytest.mark.every_database
def test_the_database_stops_a_query_at_the_deadline_and_is_then_as_before(db):
    connection = database.connection()
    with pytest.raises(OutOfTimeError), reading_until(time.monotonic() + 0.05), connection.cursor() as cursor:
        cursor.execute(SLOW[connection.vendor])
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a RUN"),
        (["job", "--since", "1d"], "give --grep TEXT too"),
        (["--grep", " "], "must have 1 to 200 characters"),
        (["--grep", "a", "--follow"], "either --grep or --follow"),
        (["--grep", "a", "--cursor", "x"], "not one that a search gave out"),
        (["--grep", "a", "--time-limit", "soon"], "not a duration"),
    ],
)
def test_the_command_says_what_is_wrong_with_a_search(db, arguments, message):
    assert message in steadybeat("logs", *arguments, status=2).stderr
