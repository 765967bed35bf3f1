"""The filter of a list of runs, as its address gives it."""

from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import urlencode

from django.utils.translation import gettext as _

from steadybeat.console.ui.filters import Labels, choice
from steadybeat.console.ui.guards import PageRequest
from steadybeat.console.ui.paging import parameter
from steadybeat.executors.outcome import FAILURES
from steadybeat.executors.text import storable_text
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import NOTHING, Job, Status, Trigger
from steadybeat.ledger.search.run_filter import NOT_ENQUEUED, InvalidFilterError, RunFilter, parse_range, parse_statuses

TRIGGERS = [Trigger.ENQUEUED, NOT_ENQUEUED]


@dataclass(frozen=True)
class RunChoices:
    wanted: RunFilter
    labels: Labels
    typed: dict[str, str]
    """The parameters of the address that make up the filter."""
    error: str = ""
    """What is wrong with a typed time or cause. The filter then selects nothing."""

    @classmethod
    def of(cls, request: PageRequest, job: Job | None = None) -> Self:
        labels = Labels.of(request)
        statuses = _statuses(request)
        typed = {
            "team": labels.team,
            "tag": labels.tag,
            "status": ",".join(name for name in statuses if name != Status.LOST or Status.FAILED not in statuses),
            "trigger": choice(request, "trigger", TRIGGERS) if job else "",
            "since": parameter(request, "since"),
            "until": parameter(request, "until"),
            "key": storable_text(request.GET.get("key", "")),
            "cause": parameter(request, "cause"),
        }
        key = request.GET.get("key", "")
        wanted = RunFilter(labels.scope, job, statuses, key=key, trigger=typed["trigger"])
        try:
            since, until = parse_range(typed["since"], typed["until"], request.now, request.zone)
            return cls(replace(wanted, since=since, until=until, cause=typed["cause"]), labels, typed)
        except InvalidFilterError as error:
            return cls(replace(wanted, scope=NOTHING), labels, typed, str(error))

    @property
    def query(self) -> str:
        return self.query_with()

    def query_with(self, **others: str) -> str:
        text = urlencode({name: value for name, value in (self.typed | others).items() if value})
        return text and f"?{text}"

    @property
    def has_several_statuses(self) -> bool:
        return "," in self.typed["status"]


def meant_by(status: str) -> tuple[str, ...]:
    """On a page, "failed" includes the lost."""
    return FAILURES if status == Status.FAILED else (status,)


def _statuses(request: PageRequest) -> tuple[str, ...]:
    given = request.GET.getlist("status")
    try:
        return parse_statuses(name for status in parse_statuses(given) for name in meant_by(status))
    except InvalidFilterError:
        values = {"name": "status", "value": storable_text(",".join(given)[:100]), "choices": ", ".join(Status)}
        raise NotFoundError(_("the filter “%(name)s=%(value)s” is unknown; choose from %(choices)s") % values) from None
