"""The jobs of the team "support", and those that it may not see.

Every hidden text is a word that starts with "hush-" and names its place, so that a failure says what has leaked.
"""

import logging
import re
from datetime import timedelta
from typing import NamedTuple

from pydantic import BaseModel, Field

from steadybeat import Executor, enqueue
from steadybeat.access import accounts, tokens
from steadybeat.access.models import Token
from steadybeat.access.roles import Role
from steadybeat.alerts import mutes, teams
from steadybeat.alerts.models import Alert, Delivery, Incident, Rule
from steadybeat.executors.registry import registry
from steadybeat.ledger import nodes, operations
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Marker, Node, NodeKind, Origin, Part, Run, Stage, Status
from steadybeat.ledger.runs import logs
from steadybeat.ledger.upkeep import rollups, wakeups
from steadybeat.ledger.workflows import events
from tests.support import alerting, engine
from tests.support.console import account

TEAM = "support"
OTHER_TEAM = "hush-team"
OWN_JOBS = ("tickets", "refunds")
PLANTED = re.compile(r"hush[-_][a-z]+", re.IGNORECASE)
_WAITS = {"signoff": {"approval": TEAM, "timeout": "8h"}, "nap": {"sleep": "1h"}}


class World(NamedTuple):
    """What addresses can name. The first of each kind is the most ordinary."""

    jobs: list[Job]
    runs: list[Run]
    incidents: list[Incident]
    people: dict[str, object]
    """The names and ids of a user, a group and a token, by their arguments in a path."""


class KeptExecutor(Executor):
    """hush-docstring"""

    type = "hush-executor"
    teams = (OTHER_TEAM,)

    class Settings(BaseModel):
        hush_field: str = Field("hush-default", description="hush-help")

    def do_execute(self, run):
        return None


def own_world():
    nodes.report_alive(
        Node(role=NodeKind.WORKER, name="worker", queues=["default"], executors=["probe"], concurrency=4)
    )
    nodes.report_alive(Node(role=NodeKind.BEAT, name="beat", queue_depths={"default": 0}))
    _know_channels("ops")
    tickets = _with_history("tickets", "ours", team=TEAM)
    steps = {"load": {"executor": "noop"}, **_WAITS}
    refunds = engine.define("refunds", executor=None, steps=steps, team=TEAM)
    flow = engine.start_workflow(engine.run_now("refunds"))
    engine.execute(engine.steps(flow)["load"])
    runs = [*engine.runs("tickets"), flow, engine.steps(flow)["signoff"]]
    # A team is told that the platform has this kind of problem, and no more.
    Incident(id=flow.id, open_key="platform", rules=[Rule.BROKER_DOWN], opened_at=database.now()).save()
    return World([tickets, refunds], runs, list(Incident.objects.filter(job=tickets)), _people("ours", TEAM))


def hidden_world(clock, monkeypatch):
    """Nothing in it touches a job of the team, so the team's answers must be the same with and without it."""
    monkeypatch.setitem(registry.executors, KeptExecutor.type, KeptExecutor)
    monkeypatch.setattr(registry, "celery_tasks", lambda: {"hush_task.send"})
    theirs = {"team": OTHER_TEAM}
    payroll = _with_history("hush-payroll", "hush", **theirs, queue="hush-queue", locks=["hush-lock"])
    _roll_up(clock)
    teamless = _with_history("hush-teamless", "hush")
    _with_history("hush-moved", "hush", team=TEAM)
    moved = engine.define("hush-moved", "0 * * * *", "probe", **theirs)
    # Labels are exact in case, also on MariaDB.
    lookalike = engine.define("hush-lookalike", "* * * * *", team=TEAM.upper(), tags=["ours-tag"])
    engine.define("hush-kept", executor=KeptExecutor.type, origin=Origin.FILE, **theirs)
    plain = engine.define("hush-plain", executor="hush_task.send", settings={"args": ["hush-argument"]}, **theirs)
    operations.pause("hush-plain", actor="hush-actor")
    deleted, retired = (_with_history(f"hush-{fate}", "hush", **theirs) for fate in ("deleted", "retired"))
    operations.delete(deleted.name, actor="hush-actor")
    engine.retire(retired.name)
    Job.objects.filter(pk=retired.pk).update(origin=Origin.FILE, owner="/srv/hush-folder/jobs.yaml")
    engine.define("hush-backlog", overlap="allow", **theirs)
    enqueue("hush-backlog")
    enqueue("hush-backlog", delay="1h")
    close, flow = _hidden_workflow()
    _know_channels("ops", "hush-channel")
    teams.set_channels(OTHER_TEAM, ["hush-channel"], actor="hush-actor")
    monkeypatch.setattr(registry, "beat_entries", lambda: ["hush-entry"])
    offers = {"queues": ["default", "hush-queue"], "executors": ["probe", KeptExecutor.type]}
    Node.objects.filter(role=NodeKind.WORKER).update(**offers)
    Node.objects.filter(role=NodeKind.BEAT).update(queue_depths={"default": 2, "hush-queue": 7})
    Incident.objects.filter(job=None).update(subject="hush-subject", summary="hush-summary")
    step = engine.steps(flow)["hush-signoff"]
    runs = [*engine.runs(payroll.name), flow, step, engine.runs(teamless.name)[0], engine.runs(moved.name)[0]]
    jobs = [payroll, teamless, moved, lookalike, plain, close, step.job, deleted, retired]
    incidents = list(Incident.objects.exclude(job__name__in=OWN_JOBS).order_by("-id"))
    return World(jobs, runs, incidents, _people("hush", OTHER_TEAM))


def entangle(own, clock):
    """Jobs of the team that wait for hidden ones, and hidden ones that wait for the team's. Returns the team's side."""
    ours = {"team": TEAM, "origin": Origin.FILE}
    theirs = {"team": OTHER_TEAM, "origin": Origin.FILE}
    engine.define("hush-holder", locks=["ledger"], **theirs)
    engine.claim(engine.run_now("hush-holder"))
    waiter = engine.define("waiter", locks=["ledger"], **ours)
    engine.claim(blocked := engine.run_now("waiter"))
    assert Run.objects.get(pk=blocked.id).stage == Stage.BLOCKED
    in_line = engine.define("in-line", locks=["ledger"], overlap="allow", **ours)
    enqueue("in-line")
    enqueue("in-line")
    assert not [claim for claim in engine.pull(5) if claim.run.job_id == in_line.pk]

    leader = engine.define("leader", **ours)
    engine.define("hush-follower", "after leader", **theirs)
    engine.define(
        "hush-awaiter", executor=None, steps={"s": {"wait_for": {"job": "leader"}, "timeout": "1h"}}, **theirs
    )
    engine.start_workflow(engine.run_now("hush-awaiter"))
    engine.execute(engine.run_now("leader"))

    # Whoever defined the follower has shown the team this job's name and output, but nothing else of it.
    engine.define("feed", description="hush-description", **theirs)
    follower = engine.define("follower", "after feed", **ours)
    steps = {"feed": {"wait_for": {"job": "feed"}, "timeout": "1h"}}
    awaiter = engine.define("awaiter", executor=None, steps=steps, **ours)
    flow = engine.start_workflow(engine.run_now("awaiter"))
    engine.execute(operations.run_now("feed", actor="hush-actor"), output="rates")
    wakeups.handle_due(database.now())
    assert (len(engine.runs("hush-follower")), len(engine.runs("follower"))) == (1, 1)

    _with_history("heir", "hush", team=OTHER_TEAM)
    operations.delete("heir", actor="hush-actor")
    heir = engine.define("heir", **ours)
    engine.claim(engine.run_now("heir"))

    engine.stay_alive(clock, 900)
    assert "overdue" in alerting.raised("waiter")
    jobs = [waiter, in_line, leader, follower, awaiter, heir]
    runs = [*Run.objects.filter(job__in=jobs).order_by("id"), engine.steps(flow)["feed"]]
    return World(jobs, runs, list(Incident.objects.filter(job__in=jobs)), own.people)


def _with_history(name, word, **fields):
    """A job with a failed and a running run, an incident, an alert and a mute."""
    texts = {"description": f"{word}-description", "settings": {"gate": f"{word}-setting"}, "tags": [f"{word}-tag"]}
    job = engine.define(name, "0 * * * *", "probe", **texts, **fields)
    run = operations.run_now(name, actor=f"{word}-actor", settings={"gate": f"{word}-parameter"})
    claim = engine.claim(run)
    now = database.now()
    logs.write_notes(
        run.id, [logs.Line(now, logging.WARNING, f"{word}-log")], {"done": 1, "total": 2, "message": f"{word}-progress"}
    )
    engine.report(claim, Status.FAILED, f"{word}-output", f"{word}-reason")
    levels = [{"name": f"{word}-level", "total": 1, "succeeded": 0, "failed": 1}]
    Run.objects.filter(pk=run.id).update(levels=levels, error=f"{word}-error")
    part = {"level": f"{word}-level", "item": f"{word}-item", "stage": Stage.DONE, "due_at": now}
    Part(id=run.id, task_id=run.id, run_id=run.id, **part).save()
    engine.claim(engine.run_now(name))
    mutes.mute(name, now + timedelta(hours=1), actor=f"{word}-actor", reason=f"{word}-mute")
    alert = Alert.objects.filter(job=job).latest("id")
    Delivery(alert=alert, channel=f"{word}-channel", last_error=f"{word}-delivery", created_at=now).save()
    return job


def _hidden_workflow():
    steps = {
        "hush-step": {"executor": "noop"},
        # The walkers could answer and mark these, if they could see them.
        **_WAITS,
        "hush-signoff": {"approval": "hush-group", "timeout": "8h"},
        "hush-wait": {"wait_for": {"event": "hush-awaited"}, "timeout": "8h"},
        "hush-busy": {"executor": "noop"},
    }
    job = engine.define("hush-close", executor=None, steps=steps, team=OTHER_TEAM)
    flow = engine.start_workflow(engine.run_now(job.name))
    engine.execute(engine.steps(flow)["hush-step"], Status.FAILED, reason="hush-reason")
    engine.claim(engine.steps(flow)["hush-busy"])
    events.send("hush-event", "hush-payload", actor="hush-actor")
    return job, flow


def _people(word, team):
    user = account(f"{word}-user", "viewer")
    accounts.set_role(user.username, Role.OPERATOR, team=team, actor=f"{word}-actor")
    accounts.add_to_group(user.username, f"{word}-group", actor=f"{word}-actor")
    tokens.create(f"{word}-token", Role.OPERATOR, teams=[team, TEAM], actor=f"{word}-actor")
    token = Token.objects.get(name=f"{word}-token")
    group = user.groups.get()
    names = {"username": user.username, "group_name": group.name, "token_name": token.name}
    return names | {"user_id": user.pk, "group_id": group.pk, "token_id": token.pk}


def _know_channels(*names):
    Marker("alert-channels", {str(Node.objects.get(role=NodeKind.BEAT).pk): names}).save()


def _roll_up(clock):
    """The charts read both the roll-up and the runs that ended since."""
    now = clock.now
    clock.set(now + rollups.COMMIT_MARGIN)
    rollups.advance()
    clock.set(now + timedelta(seconds=1))
