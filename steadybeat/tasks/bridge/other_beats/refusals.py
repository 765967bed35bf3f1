"""Keeps Steadybeat's beat from taking the place of a scheduler that does more than it would."""

import logging
import time
from collections.abc import Iterator
from typing import Any

from django.core import checks

from steadybeat.config import ConfigError
from steadybeat.ledger import pace
from steadybeat.ledger.bridge import custom_schedulers
from steadybeat.ledger.bridge.custom_schedulers import REFUSED, CustomScheduler
from steadybeat.ledger.db import database
from steadybeat.tasks.beat import LedgerScheduler
from steadybeat.tasks.bridge.other_beats import inspection

logger = logging.getLogger(__name__)

NOTED = "steadybeat.W203"
_DO_WITHOUT = f'To do without it, add "{REFUSED}" to SILENCED_SYSTEM_CHECKS.'


def findings(app: Any, *, is_starting: bool = False) -> Iterator[checks.CheckMessage]:
    try:
        kind = inspection.configured(app)
        named = inspection.custom(kind)
    except Exception as error:
        text = f'beat_scheduler is "{app.conf.beat_scheduler}", which cannot be examined: {database.describe(error)}.'
        yield checks.Error(text, hint='If that scheduler is no longer used, set it to "steadybeat".', id=REFUSED)
        return
    is_ours, seen = issubclass(kind, LedgerScheduler), custom_schedulers.seen()
    if not (named or is_ours) and (methods := ", ".join(sorted(inspection.own_methods(kind)))):
        text = f"{inspection.name_of(kind)} sends what Steadybeat sends, but its own {methods} will not be called."
        yield checks.Warning(text, id=NOTED)
    for name, scheduler in (({named.name: named} if named else {}) | seen).items():
        if scheduler.can_run_beside and scheduler.is_alive(database.now()):
            if not (is_starting or is_ours or scheduler.ran_beside):
                yield _refusal(scheduler)
        elif scheduler.ran_beside and not (named and named.name == name):
            text = f"the beat of {name} is not running. Unless it is started again, {scheduler.loss}."
            # Refusing to start would stop Steadybeat's jobs too. An incident follows instead.
            yield checks.Warning(text, id=NOTED) if is_starting else checks.Error(text, hint=_DO_WITHOUT, id=REFUSED)
        else:
            yield _refusal(scheduler)


def refuse_to_start(app: Any) -> None:
    """A beat that may run beside this one gets half a lease to show itself, since the two may be starting together."""
    give_up_at = time.monotonic() + pace.lease().total_seconds() / 2
    while True:
        found = database.with_retries(lambda: _heard(app), purpose="start beat")
        if not (errors := [each for each in found if each.is_serious()]):
            break
        if time.monotonic() > give_up_at or not all(getattr(each, "can_run_beside", False) for each in errors):
            raise ConfigError(" ".join(f"{each.msg} {each.hint}" for each in errors))
        time.sleep(0.25)
    for warning in found:
        logger.warning("%s", warning.msg)


def may_take_the_rows() -> bool:
    """Not from a scheduler that has started since this beat did, and does more with them."""
    return all(each.can_run_beside or _refusal(each).is_silenced() for each in custom_schedulers.seen().values())


def _heard(app: Any) -> list[checks.CheckMessage]:
    return [each for each in findings(app, is_starting=True) if not each.is_silenced()]


def _refusal(scheduler: CustomScheduler) -> checks.CheckMessage:
    if scheduler.can_run_beside:
        hint = f'Set beat_scheduler to "steadybeat", and keep a second beat running with --scheduler {scheduler.name}.'
    else:
        hint = "Stay on it, or move that work into tasks or ordinary periodic tasks."
    text = f"Steadybeat's beat cannot replace {scheduler.name}: {scheduler.loss}."
    return _Refusal(text, f"{hint} {_DO_WITHOUT}", scheduler.can_run_beside)


class _Refusal(checks.Error):
    def __init__(self, text: str, hint: str, can_run_beside: bool) -> None:
        super().__init__(text, hint=hint, id=REFUSED)
        self.can_run_beside = can_run_beside
