"""The private and version-bound names of Celery's pools."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from steadybeat.tasks.compat import billiard
from steadybeat.tasks.compat.required_names import require, require_members


def pool_forks(worker: Any) -> bool:
    """From 5.7, a worker can be configured to spawn its processes."""
    return getattr(worker, "pool_start_method", "fork") == "fork" and billiard.forks_by_default()


def announce_spawning() -> None:
    """Before 5.7, a spawned process cannot execute tasks unless this variable is set."""
    os.environ["FORKED_BY_MULTIPROCESSING"] = "1"


def process_of(worker: Any, request: Any) -> int:
    """The id of the process that runs the request. In a gevent or eventlet pool, `worker_pid` is a greenlet's id."""
    return os.getpid() if worker.pool_cls.is_green else request.worker_pid


def pool_pids(worker: Any) -> list[int]:
    """Only the prefork pool has any, and only once it has started."""
    children = billiard.processes_of(getattr(worker.pool, "_pool", None))
    return [child.pid for child in children if getattr(child, "pid", None)]


def result_readers(consumer: Any) -> dict[int, Callable[[int], object]]:
    """The descriptor of each live process's result pipe, with the callback that the event loop must call for it."""
    pool: Any = getattr(consumer.pool, "_pool", None)
    pipes = list(getattr(pool, "_fileno_to_outq", {}).items())
    return {descriptor: pool.handle_result_event for descriptor, process in pipes if billiard.is_alive(process)}


def keep_half_read_results(consumer: Any) -> None:
    """Call before the pool is registered with the event loop. Only the first call for a pool has any effect.

    Celery reads a long result with a generator that only the loop refers to. It drops that when the broker is lost,
    and bypasses it when the process exits. The next read then takes the middle of a message for the start of one.
    """
    pool: Any = getattr(consumer.pool, "_pool", None)
    if not hasattr(pool, "process_flush_queues") or "process_flush_queues" in vars(pool):
        return
    start_reading = pool._result_handler._recv_message
    flush = pool.process_flush_queues
    readers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # By process, since descriptors are reused.

    def start_or_resume(add_reader: Any, descriptor: int, callback: Any) -> Any:
        process = pool._fileno_to_outq[descriptor]
        if not (process in readers and readers[process].gi_frame):
            readers[process] = start_reading(add_reader, descriptor, callback)
        return readers[process]

    def finish_then_flush(process: Any) -> None:
        # If the process died within the message, this empties the pipe, which its replacement will use.
        if (reader := readers.pop(process, None)) and not reader.gi_running:
            with suppress(OSError, EOFError):
                next(reader, None)
            reader.close()
        flush(process)

    pool._result_handler._recv_message = start_or_resume
    pool.process_flush_queues = finish_then_flush


def after_each_process_exit(pool: Any, receiver: Callable[[Any], None]) -> None:
    """Call `receiver` with the event loop after each process exits. Only the first call for a pool has any effect.

    `pool` is the sender of `worker_before_create_process`.
    """
    if "_event_process_exit" not in vars(pool):
        on_exit = pool._event_process_exit

        def on_exit_then_notify(hub: Any, process: Any) -> None:
            on_exit(hub, process)
            receiver(hub)

        pool._event_process_exit = on_exit_then_notify


def reap_exiting_processes_on_reconnect(pool: Any) -> None:
    """`pool` is the sender of `worker_before_create_process`. Only the first call for a pool has any effect.

    Celery stops watching a process that is exiting, which may be too soon to reap it. After a reconnection it would
    watch the descriptor that it has dropped, and crash.
    """
    if "_track_child_process" not in vars(pool):
        track = pool._track_child_process

        def track_or_reap(process: Any, hub: Any) -> None:
            if hasattr(process, "_sentinel_poll") and process._sentinel_poll is None:
                hub.call_later(0, pool._event_process_exit, hub, process)
            else:
                track(process, hub)

        pool._track_child_process = track_or_reap


def keep_running_tasks_when_flushed(pool: Any) -> None:
    """`pool` is the sender of `worker_before_create_process`. Celery flushes it on each disconnect from the broker.

    Before 5.7, a flush makes the pool forget its running tasks: their results, and that their processes are busy.
    """
    if "flush" not in vars(pool):
        flush = pool.flush

        def flush_the_others() -> None:
            running = {key: job for key, job in pool._cache.copy().items() if job.accepted()}
            busy = {job._write_to.inqW_fd for job in running.values() if job._write_to} & pool._busy_workers
            flush()
            pool._cache.update({key: job for key, job in running.items() if not job.ready()})
            pool._busy_workers.update(busy)

        pool.flush = flush_the_others


def rebuild_task_tracers(app: Any) -> None:
    """Call in a pool process."""
    from celery.app.trace import build_tracer

    # Before 5.7, `worker_process_init` does not name the worker.
    _, hostname = billiard.initializer_arguments()
    for name, task in app.tasks.items():
        task.__trace__ = build_tracer(name, task, app.loader, hostname, app=app)


def install_django_fixup(app: Any) -> None:
    from celery.fixups.django import DjangoFixup

    for fixup in app._fixups:
        if isinstance(fixup, DjangoFixup):
            fixup.worker_fixup.install()


def check() -> None:
    pool = "celery.concurrency.asynpool:AsynPool"
    require("celery", f"{pool}._event_process_exit", f"{pool}.flush", f"{pool}.process_flush_queues")
    require("celery", f"{pool}._track_child_process", "celery.concurrency.asynpool:ResultHandler._recv_message")
    require("celery", "celery.app.task:Task.__trace__", "celery.app.trace:build_tracer")
    require("celery", "celery.fixups.django:DjangoFixup.worker_fixup")
    require_members("celery", pool, "_busy_workers", "_cache", "_fileno_to_outq", "_result_handler")
    require_members(
        "celery", "celery.concurrency.prefork:TaskPool", "_pool", "apply_async", "num_processes", "is_green"
    )
    require_members("celery", "celery.app.base:Celery", "_fixups")
    require_members("billiard", "billiard.pool:ApplyResult", "_write_to", "accepted", "ready")
