"""Incidents that belong to no job."""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from steadybeat.alerts import incidents
from steadybeat.alerts.census import Census
from steadybeat.alerts.incidents import Trouble, roughly
from steadybeat.alerts.models import Incident, Rule
from steadybeat.alerts.settings import project_rules
from steadybeat.config import list_option, number_option
from steadybeat.config.mode import is_standalone
from steadybeat.executors.text import storable_text
from steadybeat.ledger import pace
from steadybeat.ledger.bridge import custom_schedulers, handover
from steadybeat.ledger.models import Job, Node, Role
from steadybeat.ledger.models.periodic_task import Mirror
from steadybeat.ledger.transaction import transaction

MARKER = "alerts"
_PARTS = {"beat": Rule.NO_BEAT, "second beat": Rule.NO_BEAT, "workers": Rule.NO_WORKER, "broker": Rule.BROKER_DOWN}


def patience() -> timedelta:
    """How long a part of the platform may be away, as in a deploy, before anyone is told."""
    return timedelta(seconds=number_option("ALERT_PLATFORM_SECONDS", 3 * pace.lease().total_seconds(), least=1))


def is_ignored(rule: str) -> bool:
    return rule in list_option("ALERT_PLATFORM_IGNORE")


def set_condition(key: str, *, active: bool, rule: str, summary: str, settle: timedelta = timedelta()) -> None:
    """Say whether a named condition holds. Repeat it at will: only a change notifies, and no change costs one read.

    With `settle`, the condition must stay away for that long before its incident ends.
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
            trouble = Trouble(rule, storable_text(summary))
            incidents.tell(incidents.start(open_key, key[:255], trouble, txn.now, job=None), None, trouble, txn.now)


def check(observer: Node, census: Census) -> None:
    """Look at beats, workers and the broker, as one live node sees them."""
    keys = {_open_key(key): key for key in _PARTS}
    unhealed = Incident.objects.filter(open_key__in=keys, recover_at=None).values_list("open_key", flat=True)
    troubled = {keys[str(open_key)] for open_key in unhealed}
    for key, trouble in _states(observer, census):
        if bool(trouble) != (key in troubled):
            settle = project_rules().recover_after
            set_condition(key, active=bool(trouble), rule=_PARTS[key], summary=trouble, settle=settle)


def _states(observer: Node, census: Census) -> Iterator[tuple[str, str]]:
    """Each part's trouble, which is empty if it is well. A part that has not been away for long is left out."""
    now, beats, workers = census
    if beats:
        yield "beat", ""
    elif away := _absence(Role.BEAT, observer, now):
        yield from _without_a_beat(away, now)
    if not is_standalone():
        yield from _of_second_beats(observer, now)
    if workers:
        yield "workers", ""
    elif away := _absence(Role.WORKER, observer, now):
        yield "workers", f"No worker has been alive for {away}, so no job is being executed."
    down_since = [beat.broker_down_since for beat in beats if beat.broker_down_since]
    if len(down_since) < len(beats):
        yield "broker", ""
    elif beats and (down_for := now - max(down_since)) >= patience():
        yield "broker", f"The broker has been unreachable for {roughly(down_for)}. Runs wait in the outbox."


def _without_a_beat(away: str, now: datetime) -> Iterator[tuple[str, str]]:
    """Before a project's switch and after its switch back, another scheduler fires the periodic tasks."""
    has_other = (seen_at := custom_schedulers.other_beat_seen_at()) and now - seen_at < patience()
    if not (has_other or (Mirror.objects.exists() and not handover.current().since)):
        yield "beat", f"No beat has ticked for {away}, so no job is being started."
    elif names := list(Job.objects.exclude(next_run_at=None).order_by("name").values_list("name", flat=True)[:6]):
        some = ", ".join(f'"{name}"' for name in names[:5]) + (" and more" if len(names) > 5 else "")
        yield "beat", f"No Steadybeat beat has ticked for {away}, and no other scheduler starts {some}."
    elif has_other:
        yield "beat", ""


def _of_second_beats(observer: Node, now: datetime) -> Iterator[tuple[str, str]]:
    """A project's own scheduler that has run beside Steadybeat's beat has schedules that nothing else fires."""
    stopped = [each for each in custom_schedulers.expected_beside() if not each.is_alive(now)]
    if not stopped:
        yield "second beat", ""
    for each in stopped:
        if away := _silence([each.last_seen_at], observer, now):
            yield "second beat", f"The beat of {each.name} has not run for {away}. Without it, {each.loss}."
            return


def _absence(role: Role, observer: Node, now: datetime) -> str:
    """For how long none has been seen, if that is too long."""
    signs = Node.objects.filter(role=role).values_list("seen_at", "stopped_at")
    return _silence((stopped or seen for seen, stopped in signs), observer, now)


def _silence(signs: Iterable[datetime | None], observer: Node, now: datetime) -> str:
    """Only time that the observer has witnessed counts."""
    if observer._state.adding or now - observer.seen_at > pace.lease() / 2:
        return ""
    last = max([observer.steady_since, *filter(None, signs)])
    return roughly(now - last) if now - last >= patience() else ""


def _open_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
