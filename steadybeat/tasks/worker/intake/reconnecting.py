"""Makes a worker reconnect to its broker in the cases where Celery would let it exit."""

from contextlib import suppress
from functools import partial
from typing import Any

from amqp.exceptions import PreconditionFailed, RecoverableConnectionError
from kombu.common import ignore_errors
from kombu.exceptions import OperationalError

from steadybeat.tasks.compat import celery, pools


def install(consumer: Any) -> None:
    _survive_lost_connections(consumer)
    _survive_failed_sends(consumer)
    _survive_consumer_timeouts(consumer)
    if consumer.hub:
        _restore_prefetching_on_the_loop(consumer)
        _keep_watching_results(consumer)


def prepare_pool(sender: Any, **_: Any) -> None:
    pools.reap_exiting_processes_on_reconnect(sender)
    # Otherwise a lost connection would let the leases of running tasks expire, and they would be retried.
    pools.keep_running_tasks_when_flushed(sender)


def _survive_lost_connections(consumer: Any) -> None:
    """Celery closes a broken connection twice. On Redis, the second close can crash a worker that holds messages."""
    recover = consumer.on_connection_error_after_connected

    def recover_safely(error: Exception) -> None:
        close = consumer.connection.close

        def close_if_open() -> None:
            with suppress(AttributeError):
                close()

        consumer.connection.close = close_if_open
        recover(error)

    consumer.on_connection_error_after_connected = recover_safely


def _survive_failed_sends(consumer: Any) -> None:
    """When a send fails, such as the greeting to other workers, kombu raises an error that Celery treats as fatal."""
    start = consumer.blueprint.start

    def start_until_disconnected(parent: Any) -> None:
        previous = consumer.connection
        try:
            start(parent)
        except OperationalError as error:
            if consumer.connection is previous:  # It has used up `broker_connection_max_retries`.
                raise
            raise RecoverableConnectionError(str(error)) from error

    consumer.blueprint.start = start_until_disconnected


def _survive_consumer_timeouts(consumer: Any) -> None:
    """RabbitMQ closes a channel that holds a message past `consumer_timeout`, as happens with a long countdown."""
    loop = consumer.loop

    def loop_until_disconnected(*args: Any, **kwargs: Any) -> None:
        try:
            loop(*args, **kwargs)
        except PreconditionFailed as error:
            raise RecoverableConnectionError(str(error)) from error

    consumer.loop = loop_until_disconnected


def _restore_prefetching_on_the_loop(consumer: Any) -> None:
    """Celery restores the prefetch count on a pool thread, which could read a reply that the event loop waits for."""
    celery.wrap_prefetch_restoring(
        consumer, lambda restore: partial(consumer.call_soon, partial(ignore_errors, consumer, restore))
    )


def _keep_watching_results(consumer: Any) -> None:
    """Starts a new timer for each connection, because some releases drop all timers when a connection is lost."""
    loop = consumer.loop

    def loop_and_watch(*args: Any, **kwargs: Any) -> None:
        pools.keep_half_read_results(consumer)
        timer = consumer.hub.call_repeatedly(1, _watch_all_results, consumer)
        try:
            loop(*args, **kwargs)
        finally:
            timer.cancel()

    consumer.loop = loop_and_watch


def _watch_all_results(consumer: Any) -> None:
    """Register any result pipe that the event loop has stopped watching.

    Kombu unregisters a lost socket by its descriptor number, which a new process's pipe may have reused by then. That
    process would count as busy forever.
    """
    if celery.is_running(consumer):
        for descriptor, read in pools.result_readers(consumer).items():
            if descriptor not in consumer.hub.readers:
                consumer.hub.add_reader(descriptor, read, descriptor)
