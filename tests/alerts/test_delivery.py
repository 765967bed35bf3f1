"""From the outbox to a local HTTP server, on a simulated clock."""

import json
import logging
from datetime import timedelta

import pytest
from click.testing import CliRunner

from steadybeat.alerts import mutes, queries
from steadybeat.alerts.delivery import channels
from steadybeat.alerts.models import UNDELIVERED, Delivery
from steadybeat.alerts.rules import followup
from steadybeat.alerts.rules.database_down import DatabaseWatch
from steadybeat.cli import main
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import EVERYTHING, Change, Node, NodeKind, Status
from tests.support import engine
from tests.support.alerting import Sender, fail, succeed
from tests.support.receivers import HttpReceiver
from tests.support.waiting import wait_for


@pytest.fixture
def other():
    with HttpReceiver() as receiver:
        yield receiver


def break_jobs(names):
    for name in names:
        engine.define(name)
        fail(name)


@pytest.mark.every_database
def test_a_message_gives_rule_job_slot_error_count_and_link(clock, hook, options):
    options(CONSOLE_URL="https://jobs.example.com/ops/")
    engine.define(schedule="0 3 * * *", timezone="Europe/Berlin")
    clock.set("01:00")
    run = engine.execute(*engine.tick(), Status.FAILED, reason="ValueError: no rate")
    Sender(clock).work()

    assert hook.titles == ["[failed] job"]
    assert hook.payloads[0]["message"].splitlines() == [
        "Job: job",
        "Slot: 2026-06-01 03:00:00 Europe/Berlin",
        "Error: ValueError: no rate",
        "Failures in a row: 1",
        f"Run: https://jobs.example.com/ops/runs/{run.id}/",
    ]


def test_without_a_channel_incidents_are_recorded_and_logged(clock, caplog):
    break_jobs(["job"])
    Sender(clock).work()
    assert caplog.record_tuples[-1] == ("steadybeat.alerts", logging.WARNING, "Alert: [failed] job: boom")
    assert (queries.incidents(EVERYTHING).count(), queries.alerts(EVERYTHING).get().state) == (1, "no channel")


@pytest.mark.every_database
def test_a_channel_that_is_down_is_tried_with_backoff_and_then_gets_all_in_order(clock, hook):
    hook.status = 503
    break_jobs(["job"])
    succeed()
    sender = Sender(clock)
    sender.work(90, step=3)
    waiting = queries.undelivered(EVERYTHING).first()
    assert 5 < waiting.attempts <= len(hook.refused) < 15
    assert "503" in waiting.last_error
    hook.status = 200
    sender.work(90, step=10)
    assert hook.titles == ["[failed] job", "[recovered] job"]
    assert not queries.undelivered(EVERYTHING).exists()


@pytest.mark.every_database
def test_a_hanging_channel_delays_no_other_and_is_sent_to_again_only_when_its_sender_dies(clock, hook, other, options):
    options(ALERT_URLS=f"slow={hook.url} quick={other.url}", ALERT_GATHER_SECONDS=0)
    hook.is_answering.clear()
    killed = Node(role=NodeKind.BEAT, name="killed")
    survivor = Node(role=NodeKind.BEAT, name="survivor")
    first = Sender(clock, killed.pk).dispatcher
    second = Sender(clock, survivor.pk).dispatcher
    nodes.report_alive(killed)
    break_jobs(["job"])
    wait_for(lambda: first.dispatch() or (hook.requests and Delivery.objects.filter(state="sent").exists()))
    for _ in range(10):
        engine.stay_alive(clock, 4, survivor)
        nodes.report_alive(killed)
        second.dispatch()
    assert dict(Delivery.objects.values_list("channel", "attempts")) == {"slow": 1, "quick": 1}

    engine.stay_alive(clock, 21, survivor)
    hook.is_answering.set()
    wait_for(lambda: second.dispatch() or not queries.undelivered(EVERYTHING).exists())
    assert (hook.titles, other.titles) == (["[failed] job"] * 2, ["[failed] job"])


@pytest.mark.parametrize(("others", "title"), [("", "[failed] sql"), ("abcd", "[digest] 5 alerts: 5 failed")])
def test_an_error_that_the_service_refuses_to_carry_does_not_block_its_channel(clock, hook, others, title):
    hook.banned = b"SELECT"
    engine.define("sql")
    fail("sql", reason="syntax error in SELECT * FROM")
    break_jobs(others)
    Sender(clock).work(120, step=10)
    assert hook.titles == [title]
    assert "refused this message with its details.\n" in hook.payloads[0]["message"]
    assert not queries.undelivered(EVERYTHING).exists()


def test_a_job_chooses_its_channels_and_a_removed_one_silences_nothing(clock, hook, other, options):
    options(ALERT_URLS=f"billing={other.url},former={other.url}")
    chosen = {"plain": None, "invoices": "billing", "outdated": "former"}
    for name, choice in chosen.items():
        engine.define(name, alerts={"channels": choice})
    options(ALERT_URLS=f"ops={hook.url},billing={other.url}", ALERT_CHANNELS="ops")
    for name in chosen:
        fail(name)
    Sender(clock).work(8)
    assert (hook.titles, other.titles) == (["[failed] plain", "[failed] outdated"], ["[failed] invoices"])


@pytest.mark.parametrize("state", UNDELIVERED)
def test_deliveries_to_a_removed_channel_are_given_up_after_a_day(clock, hook, state):
    break_jobs(["job"])
    Sender(clock).work(1)
    Delivery.objects.update(state=state)
    clock.advance(hours=25)
    followup.prune(["json"])
    assert Delivery.objects.get().state == state
    followup.prune(["mailto"])
    assert Delivery.objects.get().state == "abandoned"


@pytest.mark.parametrize(("pause", "most"), [(1, 5), (3, 14)])
def test_jobs_that_break_one_after_another_fill_digests(clock, hook, pause, most):
    sender = Sender(clock)
    for number in range(40):
        break_jobs([f"job{number}"])
        sender.work(pause)
    sender.work(200, step=20)
    assert len(hook.titles) <= most
    assert Delivery.objects.filter(state="sent").count() == 40
    assert any(title.startswith("[digest]") for title in hook.titles)


@pytest.mark.every_database
def test_a_mute_holds_alerts_back_and_then_sends_only_what_is_still_broken(clock, hook):
    sender = Sender(clock)
    engine.define("muted")
    mutes.mute("muted", clock.now + timedelta(hours=2), actor="ops", reason="known")
    mutes.mute(None, clock.now + timedelta(hours=1), actor="ops")
    break_jobs(["muted", "healed", "broken"])
    succeed("healed")
    sender.work(120, step=30)
    assert (hook.titles, queries.incidents(EVERYTHING).count()) == ([], 3)
    clock.set("01:00")
    sender.work()
    assert hook.titles == ["[failed] broken"]
    assert mutes.unmute("muted", actor="ops")
    sender.work()
    assert hook.titles == ["[failed] broken", "[failed] muted"]
    assert Change.objects.filter(actor="ops").count() == 3
    with pytest.raises(RefusedError, match="must end in the future"):
        mutes.mute("muted", clock.now, actor="ops")


def test_a_mute_ends_with_its_job(clock):
    for name in ("deleted", "kept"):
        engine.define(name)
        mutes.mute(name, clock.now + timedelta(hours=1), actor="ops")
    operations.delete("deleted", actor="ops")
    assert [mute.job.name for mute in mutes.active(clock.now)] == ["kept"]


@pytest.mark.every_database
def test_a_page_is_resolved_on_recovery_and_on_deletion(clock, pager):
    sender = Sender(clock)
    engine.define("a", alerts={"consecutive_failures": 1, "on_success": True})
    fail("a", times=2)
    succeed("a")
    break_jobs(["b"])
    sender.work(80, step=10)
    operations.delete("b", actor="test")
    sender.work()
    a, b = (f"steadybeat-{incident.id}" for incident in queries.incidents(EVERYTHING).reverse())
    assert pager() == [("trigger", a), ("trigger", b), ("trigger", a), ("resolve", a), ("resolve", b)]


def test_a_digests_page_is_resolved_when_its_last_job_recovers(clock, pager):
    sender = Sender(clock)
    break_jobs("abcde")
    sender.work()
    for names in ("abcd", "e"):
        assert [action for action, _ in pager()] == ["trigger"]
        for name in names:
            succeed(name)
        sender.work(100, step=10)
    assert pager()[1:] == [("resolve", pager()[0][1])]
    assert not queries.undelivered(EVERYTHING).exists()


def test_a_database_outage_is_sent_directly_once_and_the_outbox_retries_a_failed_send(clock, hook, other, options):
    options(ALERT_URLS=f"{hook.url} {other.url}")
    other.status = 500
    beats = [Node(role=NodeKind.BEAT, name=name) for name in ("older", "younger")]
    watches = [DatabaseWatch(channels.configured(), beat) for beat in beats]

    def step(seconds, *, is_up):
        for beat, watch in zip(beats, watches, strict=True):
            if is_up:
                clock.advance(seconds=0.001)
                nodes.report_alive(beat)
                watch.refresh(nodes.snapshot())
            watch.step(timedelta(seconds=seconds))

    step(1, is_up=True)
    step(59, is_up=False)
    step(1, is_up=True)
    step(1, is_up=True)
    assert not queries.incidents(EVERYTHING).exists()
    step(60, is_up=False)
    step(60, is_up=False)
    wait_for(lambda: hook.titles and other.refused)
    wait_for(lambda: step(1, is_up=True) or queries.incidents(EVERYTHING).exists())
    other.status = 200
    Sender(clock).work()
    assert hook.titles == other.titles == ["[database-down] database", "[recovered] database"]


@pytest.mark.parametrize(("beat_name", "seconds"), [(None, 60), ("beat@elsewhere:1", 300)])
def test_a_worker_leaves_a_short_database_outage_to_the_beat(clock, caplog, beat_name, seconds):
    if beat_name:
        nodes.report_alive(Node(role=NodeKind.BEAT, name=beat_name))
    watch = DatabaseWatch([], engine.stay_alive(clock, 1, Node(role=NodeKind.WORKER, name="worker")))
    watch.refresh(nodes.snapshot())
    watch.step(timedelta())
    watch.step(timedelta(seconds=seconds - 1))
    assert "[database-down]" not in caplog.text
    watch.step(timedelta(seconds=1))
    assert "[database-down]" in caplog.text


def test_the_commands(clock, hook, other, options):
    def steadybeat(line, status=0):
        result = CliRunner().invoke(main, line.split())
        assert result.exit_code == status, result.output
        return result.output

    options(ALERT_URLS=f"ops={hook.url} down={other.url}")
    other.status = 503
    engine.define(timezone="Europe/Berlin")
    fail(reason="\x1b[2Jboom")
    Sender(clock).work(3)
    assert "until 2026-06-01 09:00:00 CEST" in steadybeat("mute job --until 2026-06-01T09:00 --reason known")
    assert "give either a job or --all" in steadybeat("mute --for 1h", 2)
    assert 'did you mean "job"' in steadybeat("mute jbo --for 1h", 1)

    shown = steadybeat("alerts")
    assert all(text in shown for text in ("\\x1b[2Jboom", "is muted until", "pending", "503", "Not delivered yet: 1"))
    [alert] = json.loads(steadybeat("alerts --json --job job"))["alerts"]
    assert {item["channel"]: item["state"] for item in alert["deliveries"]} == {"ops": "sent", "down": "pending"}
    assert "no longer muted" in steadybeat("unmute job")
    steadybeat("alerts resolve job")
    assert "No open incidents" in steadybeat("alerts")

    assert "ops: sent\ndown: failed: " in steadybeat("alerts test", 1)
    assert steadybeat("alerts test ops") == "ops: sent\n"
    assert hook.titles[1:] == ["[test] Steadybeat"] * 2
