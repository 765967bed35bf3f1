"""Which alert channels exist. Beats record their names, since a process that saves jobs may lack the alert URLs."""

from collections.abc import Iterable
from functools import cached_property

from steadybeat.config import ConfigError
from steadybeat.config.alert_urls import alert_urls
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.jobs.problems import Problem, name_hint
from steadybeat.ledger import nodes
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Marker, Node, NodeKind
from steadybeat.ledger.transaction import transaction

_MARKER = "alert-channels"


class KnownChannels:
    """Looks the names up once, and only if a job names a channel."""

    def __init__(self, *, with_hints: bool = True) -> None:
        """Hints name other channels, which may be those of other teams."""
        self._with_hints = with_hints

    @cached_property
    def names(self) -> list[str]:
        """The names known to this process and the live beats. If there are none, those of the last beats to start."""
        by_beat = Marker.read(_MARKER) or {}
        own = _own_names()
        live = _of_live_beats(by_beat)
        return sorted(set(own).union(*(live if own or live else by_beat).values()))

    def problems(self, job_name: str, policy: Policy, stored: Job | None = None) -> list[Problem]:
        """One problem for each unknown channel, unless no channel is known at all, as on a developer's machine.

        A name that the stored job already has is accepted. Otherwise, removing a channel would block the next start.
        """
        if not policy.alerts.channels:
            return []
        accepted = (stored.policy.alerts.channels or ()) if stored and not stored.retired_at else ()
        return [
            Problem(job_name, "alerts.channels", f"alerts.channels: {self.error_for(name)}")
            for name in self.unknown(policy.alerts.channels)
            if name not in accepted
        ]

    def unknown(self, names: Iterable[str]) -> list[str]:
        """Those to refuse: none while no channel is known at all."""
        return [name for name in self.missing(names) if self.names]

    def missing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self.names]

    def error_for(self, name: str) -> str:
        hint = name_hint(name, self.names, "channels") if self._with_hints else ""
        return f'STEADYBEAT_ALERT_URLS has no channel "{name}"{hint}'


def record(beat: Node) -> None:
    with transaction() as txn:
        marker = txn.lock_marker(_MARKER)
        marker.value = _of_live_beats(marker.value or {}) | {str(beat.pk): _own_names()}


def _of_live_beats(by_beat: dict[str, list[str]]) -> dict[str, list[str]]:
    live = {str(pk) for pk in nodes.live(NodeKind.BEAT, database.now()).values_list("pk", flat=True)}
    return {beat: names for beat, names in by_beat.items() if beat in live}


def _own_names() -> list[str]:
    try:
        return sorted({name for entry in alert_urls() for name in (entry.name, entry.group)})
    except ConfigError:
        return []  # Reported elsewhere: by `check`, and by the processes that send alerts.
