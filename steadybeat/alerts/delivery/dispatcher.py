"""Sends the outbox's messages. The calling thread does all the database work, and never waits for a channel."""

import logging
import uuid
from collections.abc import Sequence
from concurrent import futures

from steadybeat.alerts.delivery import outbox, routing
from steadybeat.alerts.delivery.channels import Channel

logger = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, channels: Sequence[Channel], sender: uuid.UUID) -> None:
        self._channels = channels
        self._sender = sender
        self._in_flight: dict[str, tuple[outbox.OutgoingMessage, futures.Future[str]]] = {}

    def dispatch(self) -> bool:
        """Start sending the next message of each channel that is ready. True if there is more to route."""
        self.record_results()
        has_more = routing.route(self._channels)
        ready = outbox.ready_channels() - set(self._in_flight) if self._channels else set()
        for channel in self._channels:
            if channel.name in ready and (outgoing := outbox.claim(channel, self._sender)):
                if outgoing.message:
                    sending = channel.send(outgoing.message, or_without_details=outgoing.needs_fallback)
                    self._in_flight[channel.name] = outgoing, sending
                else:
                    outbox.record_result(outgoing, "")
        return has_more

    def wait(self, seconds: float) -> None:
        futures.wait([result for _, result in self._in_flight.values()], seconds)

    def record_results(self) -> None:
        """Record the finished sends. While the database is down their results stay in memory, so none is resent."""
        for name, (outgoing, result) in list(self._in_flight.items()):
            if result.done():
                outbox.record_result(outgoing, result.result())
                self._in_flight.pop(name, None)
                if result.result():
                    logger.warning('Channel "%s" failed, and will be tried again: %s', name, result.result())
