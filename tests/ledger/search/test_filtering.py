"""Lists of runs by statuses, dates, key and cause."""

import json
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

import steadybeat as library
from steadybeat.ledger import run_lists
from steadybeat.ledger.models import EVERYTHING, Run, Scope, Status
from steadybeat.ledger.search import across_jobs, scanning
from steadybeat.ledger.search.run_filter import InvalidFilterError, RunFilter, parse_range
from tests.support import engine
from tests.support.api import Api, as_a_host
from tests.support.clock import at
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for


def ids(wanted, size=2):
    return [run.id for page in run_lists.pages(wanted, size=size) for run in page]


@pytest.fixture
def week(clock):
    """By name. It is June 11, and `late` was created first."""
    engine.define("mail", overlap="allow", team="support")
    engine.define("books", tags=["daily"])
    ends = (("old", 2, "failed"), ("lost", 6, "lost"), ("fine", 7, "succeeded"), ("bad", 8, "failed"))
    runs = {"late": library.enqueue("mail", delay="9d", key="User:7")}
    for name, day, status in ends:
        clock.set(f"2026-06-0{day} 12:00")
        runs[name] = engine.run_now("books")
        engine.execute(runs[name], Status(status))
    Run.objects.filter(pk=runs["lost"].id).update(cause="worker-lost")
    clock.set("2026-06-10 12:00")
    engine.end_pulled(engine.pull(), Status.FAILED)
    runs["waiting"] = library.enqueue("mail", delay="9d", key="user:7")
    clock.set("2026-06-11 00:00")
    return {str(run.id): name for name, run in runs.items()}


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ({"status": "failed,lost", "since": "7d"}, "late bad lost"),
        ({"status": "failed,lost"}, "bad lost old late"),
        ({"status": "lost,succeeded", "tag": "daily"}, "fine lost"),
        ({"since": "2d"}, "waiting late"),
        ({"since": "2026-06-06", "until": "2026-06-07"}, "fine lost"),
        ({"until": "2026-06-02"}, "old"),
        ({"since": "2027-01-01"}, ""),
        ({"team": "support", "until": "1h"}, "late"),
        ({"key": "User:7"}, "late"),
        ({"cause": "worker-lost"}, "lost"),
    ],
)
def test_the_page_the_api_and_the_command_list_the_same_runs(week, filters, names):
    printed = steadybeat("runs", "--json", *(f"--{name}={value}" for name, value in filters.items()))
    assert [week[run["id"]] for run in json.loads(printed.stdout)] == names.split()
    page = Page(client_for("viewer").get("/runs/", filters))
    assert [week[attrs["id"][4:]] for tag, attrs in page.tags if tag == "tr" and "id" in attrs] == names.split()
    with as_a_host():
        assert [week[run["id"]] for run in Api("viewer").everything("/runs", limit=1, **filters)] == names.split()


def test_failed_includes_lost_only_on_pages(week):
    client = client_for("viewer")
    for path in ("/runs/", f"/jobs/{engine.job('books').pk}/logs/"):
        html = Page(client.get(path, {"status": "failed"})).html
        assert {name for run_id, name in week.items() if run_id in html} - {"late"} == {"old", "lost", "bad"}
    printed = steadybeat("runs", "books", "--status", "failed").stdout
    assert {name for run_id, name in week.items() if run_id in printed} == {"old", "bad"}
    with as_a_host():
        assert len(Api("viewer").get("/runs", job="books", status="failed")["items"]) == 2


@pytest.mark.every_database
def test_every_way_through_the_runs_gives_each_once(clock, monkeypatch):
    jobs = [engine.define(name, overlap="allow", team=name) for name in ("a", "b")]
    waiting = [engine.run_now("ab"[number % 3 == 0]) for number in range(14)]
    for number, run in enumerate(waiting[:1:-1]):
        clock.advance(minutes=number % 2)  # Some end at the same time.
        engine.execute(run, (Status.SUCCEEDED, Status.FAILED, Status.LOST)[number % 4 % 3])
    runs = sorted(Run.objects.all(), key=lambda run: (run.finished_at or at("23:00"), run.id), reverse=True)
    monkeypatch.setattr(scanning, "FIRST_WINDOW", 1)
    monkeypatch.setattr(across_jobs, "NEARBY", 1)
    monkeypatch.setattr(run_lists, "SECONDS", 0)
    for few in (0, 100):
        monkeypatch.setattr(scanning, "FEW_RUNS", few)
        for scope, job in ((EVERYTHING, None), (EVERYTHING, jobs[0]), (Scope(teams=frozenset("a")), None)):
            own = [run for run in runs if run.job_id == jobs[0].pk or (scope.is_everything and not job)]
            for statuses in ((), ("failed", "lost", "queued")):
                expected = [run.id for run in own if run.status in statuses or not statuses]
                assert ids(RunFilter(scope, job, statuses, since=at("00:00"))) == expected
                assert ids(RunFilter(scope, job, statuses), 5) == sorted(expected, reverse=True)


def test_a_list_that_runs_out_of_time_says_how_far_it_got(week, monkeypatch):
    monkeypatch.setattr(scanning, "FIRST_WINDOW", 1)
    monkeypatch.setattr(run_lists, "SECONDS", 0)
    page = Page(client_for("viewer").get("/runs/", {"key": "other"}))
    assert "Runs that ended before this time have not been searched: Mon, Jun 8, 12:00" in page.text
    assert "Nothing found so far" in page.text


def test_a_date_stands_for_its_whole_day_in_the_zone():
    since, until = parse_range("2026-06-01", "2026-06-01", at("12:00"), ZoneInfo("Asia/Tokyo"))
    assert (since, until + timedelta(microseconds=1)) == (at("2026-05-31 15:00"), at("15:00"))
    assert parse_range("1.5h", "2026-06-01T12:00:00+02:00", at("12:00"), ZoneInfo("UTC")) == (at("10:30"), at("10:00"))


@pytest.mark.parametrize("text", ["7", "last week", "-1d", "2026-02-30", "1/2/2026", "999999d", "\0"])
def test_a_time_that_cannot_be_read_is_refused(text):
    with pytest.raises(InvalidFilterError, match=r"^since: "):
        parse_range(text, "", at("12:00"), ZoneInfo("UTC"))


def test_a_bad_filter_is_named(db):
    assert '"faild" is unknown' in steadybeat("runs", "--status", "lost,faild", status=2).stderr
    assert '"slow" is unknown' in steadybeat("runs", "--cause", "slow", status=2).stderr
    assert "later than until" in steadybeat("runs", "--since", "1d", "--until", "2d", status=2).stderr
    assert 'Since: "soon" is not a time' in Page(client_for("viewer").get("/runs/?since=soon")).text
    with as_a_host():
        api = Api("viewer")
        api.get("/runs", status="faild", expect=422)
        api.get("/runs", since="soon", expect=400)
        api.get("/runs", since="1d", cursor="3.999999999999999999.", expect=400)
