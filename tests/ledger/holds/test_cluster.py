"""A hold with a real beat and worker, in the middle of a drain."""

import pytest

import steadybeat
from steadybeat.alerts.models import Incident
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Cause, Job, Run
from tests.support import engine
from tests.support.waiting import wait_for

BACKLOG = 1000


@pytest.mark.stacks("embedded", "redis", "mariadb")
def test_a_hold_stops_a_drain_outlasts_its_beat_and_ends_by_itself(cluster):
    slow = {"executor": "probe", "settings": {"seconds": 0.01}, "team": "a"}
    engine.define("plain", overlap="allow", **slow)
    engine.define("limited", concurrency=2, **slow)
    engine.define("ticking", "every 1s", misfire="skip", **slow)
    engine.define("other", "every 1s", team="b")
    for name in "plain", "limited":
        steadybeat.enqueue_many(name, [{}] * (BACKLOG // 2))
    beat, _ = cluster.start()
    wait_for(lambda: cluster.witnessed(job="plain") and cluster.witnessed(job="limited"))

    assert 'On hold: the team "a"' in cluster.command("hold", "--team", "a").stdout
    held_at = database.now()
    of_team = Run.objects.filter(job__team="a")
    cluster.kill(beat)
    cluster.start_beat()
    cluster.wait_for_runs("other", 3, status="succeeded", started_at__gt=database.now())
    assert not of_team.filter(started_at__gt=held_at).exists()
    assert not of_team.filter(status="running").exists()
    assert len(cluster.witnessed()) == of_team.filter(status="succeeded").count()
    assert of_team.filter(status="queued", trigger="enqueued").exists()
    assert 'On hold: the team "a"' in cluster.command("check", check=False).stdout

    cluster.command("hold", "--team", "a", "--for", "1s")
    wait_for(lambda: of_team.filter(status="succeeded", trigger="enqueued").count() == BACKLOG, 120, interval=0.5)
    assert "hold" in {run.cause for run in engine.runs("ticking", status="missed")}
    # On a busy machine, a beat may really be late before the hold or after it.
    outages = of_team.filter(cause=Cause.NO_BEAT)
    assert not outages.filter(scheduled_for__range=(held_at, Job.objects.get(name="ticking").released_at)).exists()
    assert not Incident.objects.filter(job__team="a").exclude(run_id__in=outages.values("id")).exists()
