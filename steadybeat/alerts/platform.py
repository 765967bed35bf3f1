"""Incidents that belong to no job: a missing beat, worker or broker, and the project's own conditions."""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol

from steadybeat.alerts import incidents
from steadybeat.alerts.incidents import Event, roughly
from steadybeat.alerts.models import Incident, Rule
from steadybeat.alerts.settings import project_rules
from steadybeat.config import list_option, number_option
from steadybeat.config.mode import is_standalone
from steadybeat.executors.jobs.problems import some_names
from steadybeat.executors.text import storable_text
from steadybeat.ledger import nodes
from steadybeat.ledger.models import Job, Node, NodeKind
from steadybeat.ledger.transaction import transaction

MARKER = "alerts"
_RULE_OF_COMPONENT = {
    "beat": Rule.NO_BEAT,
    "second beat": Rule.NO_BEAT,
    "workers": Rule.NO_WORKER,
    "broker": Rule.BROKER_DOWN,
}


class SecondBeat(NamedTuple):
    """A project's own scheduler that must run beside Steadybeat's beat, because nothing else fires its schedules."""

    name: str
    loss: str
    """What stops working without it."""
    last_seen_at: datetime | None


class OtherSchedulers(Protocol):
    """The state of the Celery beats that run a scheduler other than Steadybeat's."""

    def last_seen_at(self) -> datetime | None:
        """The latest heartbeat of any of them."""

    def own_periodic_tasks(self) -> bool:
        """Whether they fire the periodic tasks, as before the switch to Steadybeat or after a switch back."""

    def stopped_second_beats(self, now: datetime) -> list[SecondBeat]: ...


def grace_period() -> timedelta:
    """How long a component may be down, as in a deploy, before an alert is raised."""
    return timedelta(seconds=number_option("ALERT_PLATFORM_SECONDS", 3 * nodes.lease().total_seconds(), least=1))


def is_ignored(rule: str) -> bool:
    return rule in list_option("ALERT_PLATFORM_IGNORE")


def set_condition(key: str, *, active: bool, rule: str, summary: str, settle: timedelta = timedelta()) -> None:
    """Report whether the condition named `key` is active, which opens or ends its incident.

    Call it as often as you like: only a change sends an alert, and a call that changes nothing costs one query.
    With `settle`, the condition must stay inactive for that long before the incident ends.
    """
    active = active and not is_ignored(rule)
    open_key = _open_key(key)
    found = Incident.objects.filter(open_key=open_key)
    if active == found.filter(recover_at=None).exists():
        return
    with transaction() as txn:
        txn.lock_marker(MARKER)
        incident = found.first()
        if incident and active:
            found.update(healthy_since=None, recover_at=None)
        elif incident and settle:
            found.filter(recover_at=None).update(healthy_since=txn.now, recover_at=txn.now + settle)
        elif incident:
            incidents.recover(incident, None, txn.now)
        elif active:
            event = Event(rule, storable_text(summary))
            incident = incidents.create(open_key, key[:255], event, txn.now, job=None)
            incidents.enqueue_alert(incident, None, event, txn.now)


def check(observer: Node, live: nodes.Snapshot, others: OtherSchedulers) -> None:
    """Update the incidents of the beats, the workers and the broker. `observer` is the node that runs the check."""
    components = {_open_key(component): component for component in _RULE_OF_COMPONENT}
    ongoing = Incident.objects.filter(open_key__in=components, recover_at=None).values_list("open_key", flat=True)
    known_down = {components[str(open_key)] for open_key in ongoing}
    for component, problem in _problems(observer, live, others):
        if bool(problem) != (component in known_down):
            rule = _RULE_OF_COMPONENT[component]
            settle = project_rules().recover_after
            set_condition(component, active=bool(problem), rule=rule, summary=problem, settle=settle)


def _problems(observer: Node, live: nodes.Snapshot, others: OtherSchedulers) -> Iterator[tuple[str, str]]:
    """Each component with its problem, or with "" if it is healthy. One still in its grace period is left out."""
    now, beats, workers = live
    if beats:
        yield "beat", ""
    elif downtime := _downtime_of_role(NodeKind.BEAT, observer, now):
        yield from _missing_beat_problem(downtime, others, now)
    if not is_standalone():
        yield from _second_beat_problem(observer, others, now)
    if workers:
        yield "workers", ""
    elif downtime := _downtime_of_role(NodeKind.WORKER, observer, now):
        yield "workers", f"No worker has been alive for {downtime}, so no job is being executed."
    down_since = [beat.broker_down_since for beat in beats if beat.broker_down_since]
    if len(down_since) < len(beats):
        yield "broker", ""
    elif beats and (down_for := now - max(down_since)) >= grace_period():
        yield "broker", f"The broker has been unreachable for {roughly(down_for)}. Runs wait in the outbox."


def _missing_beat_problem(downtime: str, others: OtherSchedulers, now: datetime) -> Iterator[tuple[str, str]]:
    """While another scheduler fires the periodic tasks, only the remaining jobs need a Steadybeat beat."""
    other_is_alive = (seen_at := others.last_seen_at()) and now - seen_at < grace_period()
    if not (other_is_alive or others.own_periodic_tasks()):
        yield "beat", f"No beat has ticked for {downtime}, so no job is being started."
    elif names := list(Job.objects.exclude(next_run_at=None).order_by("name").values_list("name", flat=True)):
        jobs = some_names(names)
        yield "beat", f"No Steadybeat beat has ticked for {downtime}, and no other scheduler starts {jobs}."
    elif other_is_alive:
        yield "beat", ""


def _second_beat_problem(observer: Node, others: OtherSchedulers, now: datetime) -> Iterator[tuple[str, str]]:
    stopped = others.stopped_second_beats(now)
    if not stopped:
        yield "second beat", ""
    for beat in stopped:
        if downtime := _downtime([beat.last_seen_at], observer, now):
            yield "second beat", f"The beat of {beat.name} has not run for {downtime}. Without it, {beat.loss}."
            return


def _downtime_of_role(role: NodeKind, observer: Node, now: datetime) -> str:
    times = Node.objects.filter(role=role).values_list("seen_at", "stopped_at")
    return _downtime((stopped or seen for seen, stopped in times), observer, now)


def _downtime(last_seen: Iterable[datetime | None], observer: Node, now: datetime) -> str:
    """The time since the latest of `last_seen` as text, or "" within the grace period.

    Only time during which the observer itself was up and could reach the database counts.
    """
    if observer._state.adding or now - observer.seen_at > nodes.lease() / 2:
        return ""
    last = max([observer.steady_since, *filter(None, last_seen)])
    return roughly(now - last) if now - last >= grace_period() else ""


def _open_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
