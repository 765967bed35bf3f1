"""What is told when a mute ends, and mutes of a part of the platform."""

from datetime import timedelta

import pytest

from steadybeat.alerts import mutes, platform
from steadybeat.alerts.delivery import mute_ends
from steadybeat.alerts.models import Alert, Mute
from steadybeat.alerts.rules import followup
from steadybeat.ledger.errors import NotFoundError
from tests.support import engine
from tests.support.alerting import Sender, fail, last_summary, succeed


def mute(clock, name="job", seconds=60, **target):
    mutes.mute(name, clock.now + timedelta(seconds=seconds), actor="ops", **target)


@pytest.fixture
def sender(clock, hook):
    """It has told of the failure of a job."""
    engine.define()
    fail()
    (sender := Sender(clock)).work()
    assert hook.titles == ["[failed] job"]
    return sender


@pytest.mark.every_database
@pytest.mark.parametrize("name", ["job", None])
def test_an_incident_that_was_told_before_a_mute_is_told_again_at_its_end(clock, hook, sender, name):
    mute(clock, name)
    fail(reason="still")
    sender.work(50, 10)
    assert len(hook.titles) == 1
    clock.advance(seconds=10)
    followup.prune([])
    sender.work(40, 5)
    assert hook.titles[1:] == ["[reminder] job"]
    assert last_summary() == "The mute has ended. Still failed after 1m5s. still"
    assert not Mute.objects.exists()


@pytest.mark.parametrize("name", ["job", None])
def test_lifting_a_mute_tells_at_once(clock, hook, sender, name):
    mute(clock, name, 3600)
    assert mutes.unmute(name, actor="ops")
    assert not mutes.unmute(name, actor="ops")
    sender.work()
    assert hook.titles[1:] == ["[reminder] job"]


@pytest.mark.parametrize(("first", "second"), [("job", "job"), ("job", None), (None, "job")])
def test_only_the_end_of_the_last_mute_is_told(clock, hook, sender, first, second):
    mute(clock, first)
    mute(clock, second, 120)
    sender.work(110, 10)
    assert len(hook.titles) == 1
    sender.work(60, 10)
    assert hook.titles[1:] == ["[reminder] job"]


def test_an_alert_that_was_held_back_needs_no_reminder(clock, hook, sender):
    mute(clock)
    fail(times=10)
    sender.work(100, 10)
    assert hook.titles[1:] == ["[failing] job"]


@pytest.mark.parametrize(("relapses", "told"), [(False, "[recovered] job"), (True, "[reminder] job")])
def test_an_incident_that_is_about_to_recover_is_told_only_if_it_does_not(clock, hook, sender, relapses, told):
    mute(clock, seconds=10)
    succeed()
    sender.work(30, 5)
    if relapses:
        fail()
    sender.work(60, 5)
    assert hook.titles[1:] == [told]


def test_each_of_many_incidents_is_told_once(clock, sender, monkeypatch):
    monkeypatch.setattr(mute_ends, "BATCH", 2)
    for name in "abcd":
        engine.define(name)
        fail(name)
    sender.work()
    mute(clock, None, 1)
    mute(clock, "a", 1)
    sender.work(10)
    assert sorted(Alert.objects.filter(rule="reminder").values_list("subject", flat=True)) == [*"abcd", "job"]


@pytest.mark.every_database
def test_a_part_of_the_platform_is_muted_alone(clock, hook):
    platform.set_condition("workers", active=True, rule="no-worker", summary="None.")
    (sender := Sender(clock)).work()
    mute(clock, "workers", of_platform=True)
    mute(clock, "broker", 3600, of_platform=True)
    for part in ("beat", "broker"):
        platform.set_condition(part, active=True, rule="down", summary="Gone.")
    engine.define("broker")
    fail("broker")
    sender.work(10)
    assert hook.titles[1:] == ["[down] beat", "[failed] broker"]
    sender.work(70, 10)
    assert hook.titles[3:] == ["[reminder] workers"]
    with pytest.raises(NotFoundError, match='did you mean "workers"'):
        mute(clock, "worker", of_platform=True)
