"""Where alerts go: the Apprise URLs of the option ALERT_URLS. A URL is a secret, so only names are ever shown."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Thread
from typing import TYPE_CHECKING

from steadybeat.alerts.delivery.messages import Message, without_details
from steadybeat.alerts.settings import project_rules
from steadybeat.config import ConfigError, web
from steadybeat.config.alert_urls import alert_urls
from steadybeat.executors.text import suggestion
from steadybeat.ledger.db import fork_guard

if TYPE_CHECKING:
    from steadybeat.alerts.delivery.apprise import Service

logger = logging.getLogger(__name__)

TEST_MESSAGE = Message("[test] Steadybeat", "This channel works. Nothing is wrong.")


@dataclass(frozen=True)
class Channel:
    name: str
    group: str
    """The name that jobs choose it by. Several URLs may share one."""
    service: "Service" = field(repr=False)

    @property
    def is_pager(self) -> bool:
        return self.service.is_pager

    def send(self, message: Message, *, or_without_details: bool = False) -> "Future[str]":
        """Send on a thread of its own. The result is the error, or "" if the channel accepted the message.

        With `or_without_details`, a rejected message is tried once more without its details.
        """
        result: Future[str] = Future()

        @fork_guard.forks_blocked()
        def deliver() -> None:
            error = self.service.send(message)
            if error and or_without_details and not self.service.send(without_details(message)):
                error = ""
            result.set_result(error)

        # A daemon thread: with a thread pool, a stopping process would wait for the send indefinitely.
        Thread(target=deliver, daemon=True).start()
        return result


def configured() -> list[Channel]:
    """Raises ConfigError for a URL or a default that could never work."""
    channels = []
    for entry in alert_urls():
        from steadybeat.alerts.delivery.apprise import Service  # Apprise takes a second and 30 MB to load.

        try:
            channels.append(Channel(entry.name, entry.group, Service(entry.url)))
        except ValueError as error:
            raise ConfigError(f'{entry.where} ("{entry.name}"): {error}') from None
    _check_defaults(channels)
    return channels


def select(channels: Sequence[Channel], names: Sequence[str], of_team: Sequence[str] = ()) -> list[Channel]:
    """The named channels. Without names, or for one that is unknown: the team's, and likewise the project's."""
    found = []
    for asker, asked in (("job", names), ("team", of_team)):
        found += _named(channels, asked)
        unknown = [name for name in asked if not _named(channels, [name])]
        if asked and not unknown:
            break
        if unknown and channels:
            logger.warning(
                'A %s asks for the channel "%s", which is not configured; using the default.', asker, unknown[0]
            )
    else:
        found += _named(channels, project_rules().channels) or channels
    return [channel for channel in channels if channel in found]


def select_exactly(channels: Sequence[Channel], names: Sequence[str], *, asked_by: str) -> list[Channel]:
    """The named channels. Raises ConfigError for a name that is unknown."""
    for name in names:
        if not _named(channels, [name]):
            hint = suggestion(name, [channel.group for channel in channels])
            raise ConfigError(f'{asked_by}: STEADYBEAT_ALERT_URLS has no channel "{name}"{hint}')
    return _named(channels, names)


def _named(channels: Sequence[Channel], names: Sequence[str]) -> list[Channel]:
    return [channel for channel in channels if channel.name in names or channel.group in names]


def _check_defaults(channels: Sequence[Channel]) -> None:
    select_exactly(channels, project_rules().channels, asked_by="STEADYBEAT_ALERT_CHANNELS")
    web.public_address()  # Validates the address that messages link to.
