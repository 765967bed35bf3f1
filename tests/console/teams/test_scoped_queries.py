"""The lists and counts of a scope, by each of the ways in which they are read."""

import pytest

from steadybeat import enqueue, enqueue_many
from steadybeat.alerts.queries import alert_list, alerts, incident_list, incidents
from steadybeat.ledger import paging, run_lists, workload
from steadybeat.ledger.models import EVERYTHING, NOTHING, Run, Scope, Status
from steadybeat.ledger.models.rollup import TeamRollup
from steadybeat.ledger.paging import read_page
from steadybeat.ledger.search import across_jobs
from steadybeat.ledger.search.run_filter import RunFilter
from steadybeat.ledger.upkeep import rollups
from tests.support import engine

SUPPORT = Scope(teams=frozenset({"support"}))
pytestmark = pytest.mark.every_database


def end(name, status=Status.SUCCEEDED):
    engine.run_now(name)
    engine.tick_and_execute(status)


@pytest.mark.parametrize("nearby", [3, 1000])
def test_a_scopes_runs_are_paged_in_order_behind_those_of_other_teams(clock, monkeypatch, nearby):
    monkeypatch.setattr(across_jobs, "NEARBY", nearby)
    monkeypatch.setattr("steadybeat.ledger.models.scope._FEW_JOBS", nearby - 1)
    for name in "abc":
        engine.define(name, team="support", tags=["daily"])
    engine.define("x", team="finance")
    for name in "abAxxxxcaaBxxxx":
        end(name.lower(), Status.FAILED if name.isupper() else Status.SUCCEEDED)
    for scope, status in [(SUPPORT, ""), (SUPPORT, "failed"), (SUPPORT, "succeeded"), (Scope(tags={"daily"}), "")]:
        expected = [run for run in Run.objects.exclude(job__name="x").order_by("-id") if status in ("", run.status)]
        rows = run_lists.listed(RunFilter(scope, statuses=(status,) if status else ()))
        assert read_page(rows, "-id", 2) == (expected[:2], len(expected) > 2)
        for at, run in enumerate(expected):
            assert read_page(rows, "-id", 2, start=run.id)[0] == expected[at + 1 : at + 3]
            assert read_page(rows, "-id", 2, start=run.id, backward=True)[0] == expected[max(at - 2, 0) : at]
    assert not run_lists.listed(RunFilter(SUPPORT, engine.job("x")))


def test_a_scopes_incidents_and_alerts_are_paged_in_order_behind_those_of_other_teams(clock, monkeypatch):
    monkeypatch.setattr(paging, "NEARBY", 3)
    for name in ("a", "b", "x1", "x2", "x3", "c", "d", "e", "x4"):
        engine.define(name, team="finance" if "x" in name else "support")
        end(name, Status.FAILED)
    for found, rows in [(incidents(SUPPORT), incident_list(SUPPORT)), (alerts(SUPPORT), alert_list(SUPPORT))]:
        expected = list(found)
        assert [row.subject for row in expected] == list("edcba")
        assert read_page(rows, "-id", 2) == (expected[:2], True)
        for at, row in enumerate(expected):
            assert read_page(rows, "-id", 2, start=row.id)[0] == expected[at + 1 : at + 3]
            assert read_page(rows, "-id", 2, start=row.id, backward=True)[0] == expected[max(at - 2, 0) : at]


def test_a_scopes_workload_leaves_out_the_backlogs_of_others(clock, monkeypatch):
    for name in ("support", "finance"):
        engine.define(name, team=name, overlap="allow")
        engine.claim(engine.run_now(name))
        enqueue_many(name, [{}] * 2)
        enqueue(name, delay="1s")
        enqueue_many(name, [{}] * 4, delay="1h")
    clock.advance(seconds=1)
    for sifted in (1000, 1):
        monkeypatch.setattr(workload, "_SIFTED", sifted)
        totals = [workload.total(scope, clock.now) for scope in (SUPPORT, EVERYTHING, NOTHING)]
        assert totals == [(1, 3, 4, 0), (2, 6, 8, 0), (0, 0, 0, 0)]


def test_a_teams_outcomes_outlive_its_runs_for_a_week(clock):
    def counts(scope=SUPPORT):
        return [outcomes for _start, outcomes in rollups.outcomes_by_hour(scope, clock.now, 2)]

    for name, team in [("own", "support"), ("namesake", "Support"), ("teamless", "")]:
        engine.define(name, team=team)
        end(name)
    assert counts() == [{}, {"succeeded": 1}]
    for status in (Status.FAILED, Status.SUCCEEDED):
        end("own", status)
        clock.advance(minutes=1)
        rollups.advance()
    Run.objects.all().delete()
    clock.advance(hours=1)
    end("own")
    assert counts() == [{"succeeded": 2, "failed": 1}, {"succeeded": 1}]
    assert counts(Scope(teams=frozenset({"support", "Support"})))[0] == {"succeeded": 3, "failed": 1}
    assert counts(EVERYTHING)[0] == {"succeeded": 4, "failed": 1}
    clock.advance(days=8)
    end("teamless")
    clock.advance(minutes=1)
    rollups.advance()
    assert not TeamRollup.objects.exists()


def test_two_beats_that_roll_up_the_same_runs_count_them_once(clock, monkeypatch):
    engine.define("own", team="support")
    end("own")
    clock.advance(minutes=1)
    by_team = rollups._by_team

    def let_another_beat_finish(*batch):
        monkeypatch.setattr(rollups, "_by_team", by_team)
        rollups.advance()
        return by_team(*batch)

    monkeypatch.setattr(rollups, "_by_team", let_another_beat_finish)
    rollups.advance()
    assert rollups.outcomes_by_hour(SUPPORT, clock.now, 1)[0][1] == {"succeeded": 1}
