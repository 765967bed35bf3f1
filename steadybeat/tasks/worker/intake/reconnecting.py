"""Has a worker connect to its broker again, where Celery would let it end."""

from contextlib import suppress
from functools import partial
from typing import Any

from amqp.exceptions import PreconditionFailed, RecoverableConnectionError
from kombu.common import ignore_errors

from steadybeat.tasks.compat import celery


def install(consumer: Any) -> None:
    _outlive_lost_connections(consumer)
    _outlive_consumer_timeouts(consumer)
    if consumer.hub:
        _restore_prefetching_on_the_loop(consumer)
        _keep_watching_results(consumer)


def keep_running_tasks(sender: Any, **_: Any) -> None:
    """Or their leases would lapse after a lost connection, and they would be retried while they run."""
    celery.keep_running_tasks_when_flushed(sender)


def _outlive_lost_connections(consumer: Any) -> None:
    """Celery closes a broken connection twice. On Redis, with messages in hand, the second time can end the worker."""
    recover = consumer.on_connection_error_after_connected

    def recover_safely(error: Exception) -> None:
        close = consumer.connection.close

        def close_what_is_left() -> None:
            with suppress(AttributeError):
                close()

        consumer.connection.close = close_what_is_left
        recover(error)

    consumer.on_connection_error_after_connected = recover_safely


def _outlive_consumer_timeouts(consumer: Any) -> None:
    """RabbitMQ closes a channel that holds a message past `consumer_timeout`, as a long countdown makes it do."""
    loop = consumer.loop

    def loop_until_disconnected(*args: Any, **kwargs: Any) -> None:
        try:
            loop(*args, **kwargs)
        except PreconditionFailed as error:
            raise RecoverableConnectionError(str(error)) from error

    consumer.loop = loop_until_disconnected


def _restore_prefetching_on_the_loop(consumer: Any) -> None:
    """Celery does so on a thread of the pool, which could read the broker's reply that the event loop waits for."""
    celery.wrap_prefetch_restoring(
        consumer, lambda restore: partial(consumer.call_soon, partial(ignore_errors, consumer, restore))
    )


def _keep_watching_results(consumer: Any) -> None:
    """With a timer for each connection, since some releases drop all timers when one is lost."""
    loop = consumer.loop

    def loop_and_watch(*args: Any, **kwargs: Any) -> None:
        timer = consumer.hub.call_repeatedly(1, _watch_all_results, consumer)
        try:
            loop(*args, **kwargs)
        finally:
            timer.cancel()

    consumer.loop = loop_and_watch


def _watch_all_results(consumer: Any) -> None:
    """Kombu stops watching a lost socket by its number, which a new process's pipe may have by then.

    That process would count as busy for ever.
    """
    if celery.is_running(consumer):
        for descriptor, read in celery.result_readers(consumer).items():
            if descriptor not in consumer.hub.readers:
                consumer.hub.add_reader(descriptor, read, descriptor)
