"""The Celery bootstep that attaches the dispatcher to a worker's consumer."""

from typing import Any

from celery import bootsteps

from steadybeat.tasks.worker.intake import subscriptions
from steadybeat.tasks.worker.intake.dispatcher import Dispatcher


class Intake(bootsteps.StartStopStep):
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def include_if(self, consumer: Any) -> bool:
        if "solo" in type(consumer.pool).__module__:
            # The solo pool blocks the event loop, so it cannot requeue messages. It has one process whatever the
            # concurrency, so prefetch for one.
            consumer.initial_prefetch_count = consumer.prefetch_multiplier
            return False
        return bool(consumer.hub) and subscriptions.are_supported(consumer.conninfo.transport.driver_type)

    def create(self, consumer: Any) -> None:
        self._dispatcher = Dispatcher(consumer)
        forget_requests = consumer.blueprint.on_close

        def on_close() -> None:
            self._dispatcher.stop()
            forget_requests()

        consumer.blueprint.on_close = on_close

    def start(self, consumer: Any) -> None:
        self._dispatcher.connect()

    def stop(self, consumer: Any) -> None:
        self._dispatcher.disconnect()

    def shutdown(self, consumer: Any) -> None:
        self._dispatcher.stop()  # Again, for requests that a process returned while the pool was stopping.
