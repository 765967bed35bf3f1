"""An upgrade from the release, whose processes were killed with runs in every stage. `filling.py` made that state."""

import hashlib
import time
from collections import Counter

import pytest

from steadybeat.alerts.models import Delivery
from steadybeat.ledger.models import Job, Run
from tests.support import engine
from tests.support.cluster import ROOT
from tests.support.receivers import HttpReceiver
from tests.support.waiting import wait_for
from tests.upgrade import installation, showing
from tests.upgrade.differences import differences

GATE = "upgraded"  # Importing the project would leave its scheduler registered in this process.

ENDINGS = {
    "interrupted": ["lost", "skipped", "succeeded"],
    "lock-holder": ["lost"],
    "lock-first": ["succeeded"],
    "lock-second": ["succeeded"],
    "turns": ["lost", "succeeded", "succeeded"],
    "backfilled": ["lost", "succeeded", "succeeded"],
    "retry-due": ["failed", "succeeded"],
    "retry-tomorrow": ["failed", "queued"],
    "unsent": ["succeeded"],
    "sent": ["succeeded"],
    "suspect": ["succeeded"],
    "plain-running": ["lost"],
    "plain-retrying": ["failed", "lost"],  # Only its message had the retry's arguments.
    "plain-unsent": ["succeeded"],
    "plain-sending": ["succeeded"],
    "plain-sent": ["succeeded"],
    "mapped": ["succeeded"],
    "mapped-tomorrow": ["running"],
    "mapped-reducing": ["succeeded"],
}
"""The statuses of each job's runs, oldest first, once all that is due has ended. The broker has lost its messages."""


@pytest.fixture
def released(vendor, tmp_path):
    with installation.empty_installation(vendor, tmp_path) as cluster:
        cluster.record = installation.restore(vendor)
        yield cluster


def test_the_released_migration_is_unchanged():
    digest = hashlib.sha256((ROOT / "steadybeat/migrations/0001_initial.py").read_bytes()).hexdigest()
    assert digest == "e51e61deb2146402af8e0fd434b891d771726ba2ec70c151b7a3ae35fb9ee301", (
        "installations have applied 0001_initial already; put the change in a new migration"
    )


@pytest.mark.every_database
@pytest.mark.timeout(400)
def test_an_upgrade_keeps_what_was_shown_and_ends_what_was_unfinished(released):
    assert "Applied" in released.command("migrate").stdout
    shows_the_same(released)
    keeps_the_jobs_of_its_file(released)

    waiting = set(Run.objects.filter(status="queued").values_list("id", flat=True))
    next_slots = dict(Job.objects.filter(schedule__startswith="every").values_list("name", "next_run_at"))
    released.open_gate(GATE)
    with HttpReceiver() as channel:
        released.env["STEADYBEAT_ALERT_URLS"] = f"ops={channel.url}"
        released.start()
        wait_for_statuses(ENDINGS)
        released.wait_for_runs("cycling", 2, status="succeeded")
        wait_for(Delivery.objects.filter(alert__subject="undelivered", state="sent").exists)
    bodies_ran_once_and_in_order(released, waiting)
    assert dict(Job.objects.filter(name__in=next_slots).values_list("name", "next_run_at")) == next_slots
    leaves_nothing_occupied(released)


def shows_the_same(cluster):
    was = cluster.record["shown"]
    now = showing.ask(cluster, was, cluster.record["token"])
    if found := [line for request in was for line in differences(was[request], now[request], request)]:
        pytest.fail("\n".join([f"{len(found)} answers differ from the release's:", *found[:40]]), pytrace=False)


def keeps_the_jobs_of_its_file(cluster):
    jobs = Job.objects.order_by("name").values_list("name", "version", "retired_at", "next_run_at")
    before = list(jobs.all())
    report = cluster.command("apply", "--prune", "jobs.yaml").stdout
    assert list(jobs.all()) == before, report


def bodies_ran_once_and_in_order(cluster, waiting):
    starts = [start for start in cluster.witnessed() if start["job"] in ENDINGS]
    new_attempt = engine.runs("interrupted")[-1].id
    executed = Run.objects.filter(pk__in=[*waiting, new_attempt], status="succeeded")
    assert Counter((start["job"], start["run"]) for start in starts) == Counter(
        (run.job.name, str(run.id)) for run in executed.exclude(job__name__startswith="plain-")
    )
    assert sorted(task["text"] for task in cluster.witnessed("task")) == ["später", "ungewiss", "unterwegs"]

    for line in (["lock-holder", "lock-first", "lock-second"], ["turns"], ["backfilled"]):
        first, second, third = (run for name in line for run in engine.runs(name))
        assert first.finished_at <= second.started_at, f"{line}: the second did not wait for the first"
        assert second.finished_at <= third.started_at, f"{line}: the third did not wait for the second"

    [mapped] = engine.runs("mapped")
    parts = cluster.witnessed("part")
    attempts = {"suspect": 1, "sent": 1, "unsent": 1, "held": 1, "parent": 2, "retried": 2}
    assert sorted((part["job"], part["item"], part["attempt"]) for part in parts) == sorted(
        ("mapped", *attempt) for attempt in attempts.items()
    )
    # An earlier attempt may have given the release's key to a provider.
    assert {part["key"] for part in parts if part["attempt"] == 2} == {str(mapped.id)}
    assert mapped.output == sorted(["done", *attempts])
    assert engine.runs("mapped-reducing")[0].output == ["done"]


def leaves_nothing_occupied(cluster):
    for name in ("retry-tomorrow", "mapped-tomorrow"):
        cluster.command("cancel", engine.runs(name)[-1].id)
    wait_for_statuses({"retry-tomorrow": ["failed", "cancelled"], "mapped-tomorrow": ["cancelled"]})
    cluster.command("run", "lock-first")
    wait_for_statuses({"lock-first": ["succeeded", "succeeded"]})
    others = Run.objects.exclude(job__name="cycling")
    wait_for(lambda: not others.filter(finished_at=None).exists())
    wait_for(lambda: not Job.objects.exclude(name="cycling").exclude(unfinished=0).exists())


def wait_for_statuses(expected, timeout=90):
    def wrong():
        for name, statuses in expected.items():
            runs = engine.runs(name)
            if [run.status for run in runs] != statuses:
                yield f"{name}: expected {statuses}, found {[(run.status, run.stage, run.reason) for run in runs]}"

    deadline = time.monotonic() + timeout
    while lines := list(wrong()):
        if time.monotonic() > deadline:
            pytest.fail("\n".join([f"after {timeout} s:", *lines]), pytrace=False)
        time.sleep(0.25)
