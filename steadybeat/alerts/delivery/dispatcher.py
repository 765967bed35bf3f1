"""Works the outbox for one process. The caller's thread does all the database work, and never waits for a channel."""

import logging
import uuid
from collections.abc import Sequence
from concurrent import futures

from steadybeat.alerts.delivery import outbox, routing
from steadybeat.alerts.delivery.channels import Channel

logger = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, channels: Sequence[Channel], sender: uuid.UUID) -> None:
        self._channels, self._sender = channels, sender
        self._under_way: dict[str, tuple[outbox.Consignment, futures.Future[str]]] = {}

    def dispatch(self) -> bool:
        """Start a message to each channel that is due one. True if there is more to route."""
        self.record_results()
        has_more = routing.route(self._channels)
        ripe = outbox.ripe_channels() - set(self._under_way) if self._channels else set()
        for channel in self._channels:
            if channel.name in ripe and (consignment := outbox.take(channel, self._sender)):
                if consignment.message:
                    sending = channel.send(consignment.message, or_without_details=consignment.is_often_refused)
                    self._under_way[channel.name] = consignment, sending
                else:
                    outbox.record_result(consignment, "")
        return has_more

    def wait(self, seconds: float) -> None:
        futures.wait([result for _, result in self._under_way.values()], seconds)

    def record_results(self) -> None:
        """Record the sends that have ended. While the database is away they are kept, not repeated."""
        for name, (consignment, result) in list(self._under_way.items()):
            if result.done():
                outbox.record_result(consignment, result.result())
                self._under_way.pop(name, None)
                if result.result():
                    logger.warning('Channel "%s" failed, and will be tried again: %s', name, result.result())
