"""The reasons why not all is clear, and their wording."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from steadybeat.console.status.coverage import Coverage, Use
from steadybeat.console.ui.wording import number
from steadybeat.console.vitals import Vitals


class Kind(StrEnum):
    """The gravest first."""

    NO_BEAT = "no-beat"
    NO_WORKER = "no-worker"
    BROKER_DOWN = "broker-down"
    WORKER_GONE = "worker-gone"
    UNSERVED_QUEUE = "unserved-queue"
    MISSING_EXECUTOR = "missing-executor"
    OVERDUE = "overdue"
    INVALID = "invalid"
    INCIDENT = "incident"
    PLATFORM_INCIDENT = "platform-incident"
    FAILING = "failing"
    UNDELIVERED = "undelivered"
    MUTED = "muted"
    HOLD = "hold"


OUTAGES = (Kind.NO_BEAT, Kind.NO_WORKER, Kind.BROKER_DOWN)
"""No job can run."""


class Problem(NamedTuple):
    kind: Kind
    text: str
    subject: str = ""
    """The name of the queue, executor or channel, or the rule of the platform's incident."""
    amount: int = 1
    job_id: int | None = None
    """One of the jobs that it is about."""


def outages(vitals: Vitals, *, needs_workers: bool) -> Iterator[Problem]:
    if not vitals.beats:
        yield Problem(Kind.NO_BEAT, _("No beat is alive."))
    if needs_workers and not vitals.accepting:
        text = _("Every worker is stopping, and takes no new run.") if vitals.stopping else _("No worker is alive.")
        yield Problem(Kind.NO_WORKER, text)
    if vitals.broker_down_since:
        yield Problem(Kind.BROKER_DOWN, _("The broker is unreachable."))


def of_coverage(coverage: Coverage, vitals: Vitals, *, with_users: bool = True) -> Iterator[Problem]:
    # With no worker at all, naming each queue would add nothing.
    for queue in sorted(coverage.unserved) if vitals.accepting else ():
        use = coverage.queues[queue]
        if any(queue in worker.queues for worker in vitals.stopping):
            text = _("Every worker of the queue “%(name)s” is stopping.") % {"name": queue}
        else:
            text = _("No worker serves the queue “%(name)s”.") % {"name": queue}
        yield Problem(Kind.UNSERVED_QUEUE, f"{text} {_users(use)}" if with_users else text, queue, use.jobs or 1)
    for executor, use in sorted(coverage.missing_executors.items()):
        text = _("The executor “%(name)s” is not loaded by any worker that could run it.") % {"name": executor}
        text = f"{text} {_users(use)}" if with_users else text
        yield Problem(Kind.MISSING_EXECUTOR, text, executor, use.jobs, use.first.example_id if use.first else None)


def of_deliveries(stuck: Mapping[str, int]) -> Iterator[Problem]:
    for channel, count in stuck.items():
        text = ngettext(
            "%(count)s alert could not be delivered to the channel “%(name)s”.",
            "%(count)s alerts could not be delivered to the channel “%(name)s”.",
            count,
        )
        yield Problem(Kind.UNDELIVERED, text % {"count": number(count), "name": channel}, channel, count)


def overdue(first: str, count: int) -> Problem:
    text = _("“%(job)s” is overdue.")
    if others := count - 1:
        text = ngettext(
            "“%(job)s” and %(count)s more job are overdue.", "“%(job)s” and %(count)s more jobs are overdue.", others
        )
    return Problem(Kind.OVERDUE, text % {"job": first, "count": number(others)}, amount=count)


def failing(first: str, count: int) -> Problem:
    text = _("“%(job)s” is failing without an incident.")
    if others := count - 1:
        text = ngettext(
            "“%(job)s” and %(count)s more job are failing without an incident.",
            "“%(job)s” and %(count)s more jobs are failing without an incident.",
            others,
        )
    return Problem(Kind.FAILING, text % {"job": first, "count": number(others)}, amount=count)


def of_counts(counts: Mapping[Kind, int]) -> Iterator[Problem]:
    for kind, count in counts.items():
        if count:
            yield Problem(kind, _counted(kind, count) % {"count": number(count)}, amount=count)


def _counted(kind: Kind, count: int) -> str:
    match kind:
        case Kind.WORKER_GONE:
            return ngettext("The worker of %(count)s run is gone.", "The workers of %(count)s runs are gone.", count)
        case Kind.INVALID:
            return ngettext("%(count)s job is invalid.", "%(count)s jobs are invalid.", count)
        case _:
            return ngettext("%(count)s incident is open.", "%(count)s incidents are open.", count)


def _users(use: Use) -> str:
    sentences = []
    if use.first:
        others = use.jobs - 1
        text = _("“%(job)s” needs it.")
        if others:
            text = ngettext(
                "“%(job)s” and %(count)s more job need it.", "“%(job)s” and %(count)s more jobs need it.", others
            )
        sentences.append(text % {"job": use.first.example_name, "count": number(others)})
    if use.waiting:
        text = ngettext("%(count)s run waits in it.", "%(count)s runs wait in it.", use.waiting)
        sentences.append(text % {"count": number(use.waiting)})
    return " ".join(sentences)
