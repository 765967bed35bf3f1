"""Begins and ends holds, for the console, the API and the commands. Each writes an audit record."""

from datetime import timedelta
from typing import Any

from django.utils.translation import gettext

from steadybeat.executors.labels import parse_label
from steadybeat.executors.text import storable_text
from steadybeat.ledger.db import database
from steadybeat.ledger.errors import NotAllowedError, RefusedError
from steadybeat.ledger.holds import finding, marking, timeouts
from steadybeat.ledger.models import EVERYTHING, Change, Hold, Job, Scope
from steadybeat.ledger.search import labels
from steadybeat.ledger.transaction import Transaction, transaction

LONGEST = timedelta(days=366)
REASON_LIMIT = 1000
TIMER = "steadybeat"
"""The actor who ends a hold whose time is up."""


class InvalidHoldError(RefusedError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def hold(
    *,
    actor: str,
    team: str | None = None,
    tag: str | None = None,
    length: timedelta | None = None,
    reason: str = "",
    operated: Scope = EVERYTHING,
) -> Hold:
    """When this returns, none of the jobs can start a run. It replaces an earlier hold of the same team and tag."""
    wanted = _target(team, tag, operated)
    _require_jobs(wanted, operated)
    if length is not None and not timedelta() < length <= LONGEST:
        raise InvalidHoldError("length", "a hold must last longer than 0s, and at most a year")
    if len(reason := " ".join(storable_text(reason).split())) > REASON_LIMIT:
        raise InvalidHoldError("reason", f"the reason must have at most {REASON_LIMIT:,} characters")
    with transaction() as txn:
        txn.lock_marker(marking.MUTEX)
        row = _to_change(wanted, operated) or wanted
        row.since = row.since or txn.now
        row.until = txn.now + length if length else None
        row.actor = actor[:255]
        row.by_global_role = operated.is_everything
        row.reason = reason
        row.save()
        _audit(txn, actor, "held", row, until=row.until and row.until.isoformat(), reason=reason)
    marking.mark_all()
    timeouts.put_off(before=database.now() + timeouts.LOOK_AHEAD)
    return row


def release(
    *, actor: str, team: str | None = None, tag: str | None = None, operated: Scope = EVERYTHING
) -> Hold | None:
    """End the hold of exactly this team and tag. None if there was none. A job stays held while another covers it."""
    wanted = _target(team, tag, operated)
    with transaction() as txn:
        txn.lock_marker(marking.MUTEX)
        if row := _to_change(wanted, operated):
            _end(txn, row, actor)
    if row:
        marking.mark_all()
        timeouts.put_off()
        Hold.objects.filter(pk=row.pk).delete()
    return row


def end_due() -> bool:
    """Beat's duty: end the holds whose time is up, and finish a release that was cut off. True if there is more."""
    now = database.now()
    if finding.in_force().filter(until__lte=now).exists():
        with transaction() as txn:
            txn.lock_marker(marking.MUTEX)
            for row in finding.in_force().filter(until__lte=now):
                _end(txn, row, TIMER)
    if ended := list(Hold.objects.exclude(ended_at=None).values_list("pk", flat=True)):
        if marking.mark_batch():
            return True
        timeouts.put_off()
        if marking.is_complete():
            Hold.objects.filter(pk__in=ended).delete()
    timeouts.put_off(before=now + timeouts.LOOK_AHEAD)
    return False


def mark_overlooked() -> bool:
    """Beat's duty, in case a process died between changing a hold or a job and marking. True if there is more."""
    may_differ = Hold.objects.exists() or Job.objects.filter(on_hold__in=[True]).exists()
    return may_differ and not marking.is_complete() and bool(marking.mark_batch())


def _target(team: str | None, tag: str | None, operated: Scope) -> Hold:
    """Only None stands for any. A blank name, as from a script's empty variable, must not select everything."""
    target = Hold(team=_label("team", team), tag=_label("tag", tag))
    if not operated.includes_team(target.team):
        raise NotAllowedError(
            gettext("this needs the role operator in this team")
            if target.team
            else gettext("this needs the role operator for the whole installation, unless it names your team")
        )
    return target


def _to_change(target: Hold, operated: Scope) -> Hold | None:
    """The hold in force with that team and tag. Call it under the mutex."""
    row = finding.in_force().filter(team=target.team, tag=target.tag).first()
    if row and not finding.may_change(operated, row):
        refusal = gettext(
            "this hold was placed with a global role, by %(actor)s, so ending or changing it needs the role operator "
            "for the whole installation"
        )
        raise NotAllowedError(refusal % {"actor": row.actor})
    return row


def _label(field: str, text: str | None) -> str:
    try:
        return "" if text is None else parse_label(text)
    except ValueError as error:
        raise InvalidHoldError(field, f"the {field} {error}") from None


def _require_jobs(target: Hold, operated: Scope) -> None:
    """After a typing error, the operator would believe that jobs are held which are not."""
    try:
        labels.narrowed(operated, target.team, target.tag, consequence=", so nothing was held")
    except labels.UnknownLabelError as error:
        raise InvalidHoldError(error.field, str(error)) from None


def _end(txn: Transaction, row: Hold, actor: str) -> None:
    row.ended_at = txn.now
    row.save()
    _audit(txn, actor, "released", row)


def _audit(txn: Transaction, actor: str, action: str, row: Hold, **detail: Any) -> None:
    detail = {"team": row.team, "tag": row.tag, **detail}
    txn.add(Change, at=txn.now, actor=actor[:255], action=action, team=row.team, detail=detail)
