"""Stops Steadybeat's beat from replacing a custom scheduler whose extra behaviour would be lost."""

import logging
import time
from collections.abc import Iterator
from typing import Any

from django.core import checks

from steadybeat.config import ConfigError
from steadybeat.ledger import nodes
from steadybeat.ledger.bridge import custom_schedulers
from steadybeat.ledger.bridge.custom_schedulers import REFUSAL_CHECK_ID, CustomScheduler
from steadybeat.ledger.db import database
from steadybeat.tasks.bridge.other_beats import inspection

logger = logging.getLogger(__name__)

_WARNING_CHECK_ID = "steadybeat.W203"
_SILENCE_HINT = f'To do without it, add "{REFUSAL_CHECK_ID}" to SILENCED_SYSTEM_CHECKS.'


def findings(app: Any, *, is_starting: bool = False) -> Iterator[checks.CheckMessage]:
    try:
        kind = inspection.configured(app)
        named = inspection.custom(kind)
    except Exception as error:
        text = f'beat_scheduler is "{app.conf.beat_scheduler}", which cannot be examined: {database.describe(error)}.'
        hint = 'If that scheduler is no longer used, set it to "steadybeat".'
        yield checks.Error(text, hint=hint, id=REFUSAL_CHECK_ID)
        return
    is_ours = inspection.is_ours(kind)
    seen = custom_schedulers.seen()
    if not (named or is_ours) and (methods := ", ".join(sorted(inspection.own_methods(kind)))):
        text = f"{inspection.name_of(kind)} sends what Steadybeat sends, but its own {methods} will not be called."
        yield checks.Warning(text, id=_WARNING_CHECK_ID)
    for name, scheduler in (({named.name: named} if named else {}) | seen).items():
        if scheduler.can_run_beside and scheduler.is_alive(database.now()):
            if not (is_starting or is_ours or scheduler.ran_beside):
                yield _refusal(scheduler)
        elif scheduler.ran_beside and not (named and named.name == name):
            text = f"the beat of {name} is not running. Unless it is started again, {scheduler.loss}."
            if is_starting:
                # Only warn, since refusing to start would stop Steadybeat's jobs too. An incident follows.
                yield checks.Warning(text, id=_WARNING_CHECK_ID)
            else:
                yield checks.Error(text, hint=_SILENCE_HINT, id=REFUSAL_CHECK_ID)
        else:
            yield _refusal(scheduler)


def refuse_to_start(app: Any) -> None:
    """Raises ConfigError if this beat would replace a custom scheduler.

    If that scheduler can run alongside, this waits half a lease for its heartbeat: the two may be starting together.
    """
    give_up_at = time.monotonic() + nodes.lease().total_seconds() / 2
    while True:
        found = database.with_retries(lambda: _unsilenced_findings(app), purpose="start beat")
        if not (errors := [each for each in found if each.is_serious()]):
            break
        if time.monotonic() > give_up_at or not all(getattr(each, "can_run_beside", False) for each in errors):
            raise ConfigError(" ".join(f"{each.msg} {each.hint}" for each in errors))
        time.sleep(0.25)
    for warning in found:
        logger.warning("%s", warning.msg)


def may_take_the_rows() -> bool:
    """False if a custom scheduler that Steadybeat cannot replace has run, even one that started after this beat."""
    return all(each.can_run_beside or _refusal(each).is_silenced() for each in custom_schedulers.seen().values())


def _unsilenced_findings(app: Any) -> list[checks.CheckMessage]:
    return [each for each in findings(app, is_starting=True) if not each.is_silenced()]


def _refusal(scheduler: CustomScheduler) -> checks.CheckMessage:
    if scheduler.can_run_beside:
        hint = f'Set beat_scheduler to "steadybeat", and keep a second beat running with --scheduler {scheduler.name}.'
    else:
        hint = "Stay on it, or move that work into tasks or ordinary periodic tasks."
    text = f"Steadybeat's beat cannot replace {scheduler.name}: {scheduler.loss}."
    return _Refusal(text, f"{hint} {_SILENCE_HINT}", scheduler.can_run_beside)


class _Refusal(checks.Error):
    def __init__(self, text: str, hint: str, can_run_beside: bool) -> None:
        super().__init__(text, hint=hint, id=REFUSAL_CHECK_ID)
        self.can_run_beside = can_run_beside
