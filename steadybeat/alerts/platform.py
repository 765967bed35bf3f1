"""Incidents that belong to no job: a missing beat, worker or broker, and the project's own conditions."""

import hashlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol

from steadybeat.alerts import incidents
from steadybeat.alerts.incidents import Event, roughly
from steadybeat.alerts.models import Incident, Mute, Rule
from steadybeat.alerts.settings import project_rules
from steadybeat.config import list_option, number_option
from steadybeat.config.mode import is_standalone
from steadybeat.executors.jobs.problems import name_hint, some_names
from steadybeat.executors.text import storable_text
from steadybeat.ledger import nodes
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.health import demand
from steadybeat.ledger.models import EVERYTHING, Job, Node, NodeKind
from steadybeat.ledger.transaction import transaction

MARKER = "alerts"
DATABASE = "database"
_RULE_OF_COMPONENT = {
    "beat": Rule.NO_BEAT,
    "second beat": Rule.NO_BEAT,
    "workers": Rule.NO_WORKER,
    "broker": Rule.BROKER_DOWN,
}


class _Problem(NamedTuple):
    component: str
    summary: str = ""
    """Empty if it is healthy."""
    since: datetime | None = None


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


def subjects() -> set[str]:
    """Those that the platform's incidents have, have had or may have."""
    known = (Incident.objects.filter(job_id__isnull=True), Mute.objects.exclude(subject=""))
    return {*_RULE_OF_COMPONENT, DATABASE, *(name for rows in known for name in rows.values_list("subject", flat=True))}


def get_subject(name: str) -> str:
    if name not in (known := subjects()):
        name = storable_text(name)[:255]
        raise NotFoundError(f'no part of the platform is named "{name}"' + name_hint(name, sorted(known), "parts"))
    return name


def set_condition(
    key: str, *, active: bool, rule: str, summary: str, settle: timedelta = timedelta(), since: datetime | None = None
) -> None:
    """Report whether the condition named `key` is active, which opens or ends its incident.

    Call it as often as you like: only a change sends an alert, and a call that changes nothing costs one query.
    With `settle`, the condition must stay inactive for that long before the incident ends. `since` is when it began.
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
            event = Event(rule, storable_text(summary), since=since)
            incident = incidents.create(open_key, key[:255], event, txn.now, job=None)
            incidents.enqueue_alert(incident, None, event, txn.now)


def open_subjects(prefix: str) -> list[str]:
    found = Incident.objects.filter(job_id__isnull=True, closed_at=None, subject__startswith=prefix)
    return list(found.values_list("subject", flat=True))


def check(observer: Node, live: nodes.Snapshot, others: OtherSchedulers) -> None:
    """Update the incidents of the beats, the workers and the broker. `observer` is the node that runs the check."""
    components = {_open_key(component): component for component in _RULE_OF_COMPONENT}
    ongoing = Incident.objects.filter(open_key__in=components, recover_at=None).values_list("open_key", flat=True)
    known_down = {components[str(open_key)] for open_key in ongoing}
    for component, problem, since in _problems(observer, live, others):
        if bool(problem) != (component in known_down):
            rule = _RULE_OF_COMPONENT[component]
            settle = project_rules().recover_after
            set_condition(component, active=bool(problem), rule=rule, summary=problem, settle=settle, since=since)


def _problems(observer: Node, live: nodes.Snapshot, others: OtherSchedulers) -> Iterator[_Problem]:
    """One for each component, unless that is still in its grace period."""
    now, beats, workers = live
    if beats:
        yield _Problem("beat")
    elif since := _down_since(_last_active(NodeKind.BEAT), observer, now):
        yield from _missing_beat_problem(since, others, now)
    if not is_standalone():
        yield from _second_beat_problem(observer, others, now)
    if any(not worker.stopping_since for worker in workers) or demand.are_all_outside(EVERYTHING):
        yield _Problem("workers")
    elif since := _down_since(_last_active(NodeKind.WORKER), observer, now):
        yield _Problem("workers", _without_workers(roughly(now - since), workers), since)
    down_since = [beat.broker_down_since for beat in beats if beat.broker_down_since]
    if len(down_since) < len(beats):
        yield _Problem("broker")
    elif beats and (down_for := now - max(down_since)) >= grace_period():
        summary = f"The broker has been unreachable for {roughly(down_for)}. Runs wait in the outbox."
        yield _Problem("broker", summary, max(down_since))


def _without_workers(downtime: str, stopping: list[Node]) -> str:
    if not stopping:
        return f"No worker has been alive for {downtime}, so no job is being executed."
    names = some_names([worker.name for worker in stopping])
    return f"No worker has taken work for {downtime}, so no run can start. Stopping: {names}."


def _missing_beat_problem(since: datetime, others: OtherSchedulers, now: datetime) -> Iterator[_Problem]:
    """While another scheduler fires the periodic tasks, only the remaining jobs need a Steadybeat beat."""
    downtime = roughly(now - since)
    other_is_alive = (seen_at := others.last_seen_at()) and now - seen_at < grace_period()
    if not (other_is_alive or others.own_periodic_tasks()):
        yield _Problem("beat", f"No beat has ticked for {downtime}, so no job is being started.", since)
    elif names := list(Job.objects.exclude(next_run_at=None).order_by("name").values_list("name", flat=True)):
        summary = f"No Steadybeat beat has ticked for {downtime}, and no other scheduler starts {some_names(names)}."
        yield _Problem("beat", summary, since)
    elif other_is_alive:
        yield _Problem("beat")


def _second_beat_problem(observer: Node, others: OtherSchedulers, now: datetime) -> Iterator[_Problem]:
    stopped = others.stopped_second_beats(now)
    if not stopped:
        yield _Problem("second beat")
    for beat in stopped:
        if since := _down_since(beat.last_seen_at, observer, now):
            summary = f"The beat of {beat.name} has not run for {roughly(now - since)}. Without it, {beat.loss}."
            yield _Problem("second beat", summary, since)
            return


def _last_active(role: NodeKind) -> datetime | None:
    """A worker takes no work once it is stopping, however long its last runs take."""
    times = Node.objects.filter(role=role).values_list("stopping_since", "stopped_at", "seen_at")
    return max((stopping or stopped or seen for stopping, stopped, seen in times), default=None)


def _down_since(last_active: datetime | None, observer: Node, now: datetime) -> datetime | None:
    """None within the grace period, for which only the time counts in which the observer could reach the database."""
    if observer._state.adding or now - observer.seen_at > nodes.lease() / 2:
        return None
    since = last_active or observer.steady_since
    return since if now - max(since, observer.steady_since) >= grace_period() else None


def _open_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
