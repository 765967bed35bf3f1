"""Celery's private and version-bound names, apart from those of its pools."""

from collections.abc import Callable, Iterator
from functools import cache, partial, wraps
from importlib import import_module
from typing import Any

from celery import Celery
from celery.exceptions import WorkerLostError

from steadybeat.tasks.compat.required_names import require, require_members

CRON_FIELDS = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")


@cache
def _module(name: str) -> Any:
    """Imported on first use, because most processes need few of these modules."""
    return import_module(f"celery.{name}")


# Apps, tasks and schedules


def current_app() -> Celery:
    """The app itself, not a proxy. If this thread has no current app, it may be Celery's fallback app."""
    app: Celery = _module("_state").get_current_app()
    return app


def is_fallback_app(app: Any) -> bool:
    """Celery creates a fallback app when the project has none. Only that app has `set_as_current` off."""
    return not app.set_as_current


def built_app() -> Celery | None:
    """An app that the project has created, on any thread."""
    return next((app for app in _module("_state")._get_active_apps() if not is_fallback_app(app)), None)


def find_app(name: str) -> Any:
    """As the option `-A` does."""
    return _module("app.utils").find_app(name)


def has_setting(name: str) -> bool:
    return name in _module("app.defaults").DEFAULTS


def without_hidden_settings(settings: dict[str, Any]) -> Any:
    return _module("app.utils").filter_hidden_settings(settings)


def publish_options(task: Any) -> dict[str, Any]:
    """The default options of a task's `apply_async`. An option that is not set is None."""
    return dict(task._get_exec_options())


def crontab_as_written(crontab: Any) -> dict[str, Any]:
    """Each field as it was given: a text, a number or a collection. From minute to day of week, as in cron."""
    return {field: getattr(crontab, f"_orig_{field}") for field in CRON_FIELDS}


def result_backend(base: type) -> type:
    """A subclass whose `store` and `task_meta` can be overridden."""

    class Backend(base):  # type: ignore[misc]
        def store(self, *args: Any, **kwargs: Any) -> Any:
            return super()._store_result(*args, **kwargs)

        def task_meta(self, task_id: str) -> Any:
            return super()._get_task_meta_for(task_id)

        def _store_result(self, *args: Any, **kwargs: Any) -> Any:
            return self.store(*args, **kwargs)

        def _get_task_meta_for(self, task_id: str) -> Any:
            return self.task_meta(task_id)

    return Backend


def make_control_queues_exclusive(app: Celery) -> None:
    """Make the command, reply and event queues exclusive, as Celery 5.7 does.

    RabbitMQ 4 refuses a transient queue that is not exclusive.
    """
    app.conf.update(control_queue_exclusive=True, event_queue_exclusive=True)
    if has_setting("event_queue_exclusive"):
        return  # The rest is for Celery 5.5, which has no such settings.
    mailbox = _module("app.control").Control.Mailbox
    receiver = _module("events.receiver").EventReceiver
    mailbox.get_queue = _followed_by(mailbox.get_queue, lambda _, queue: setattr(queue, "exclusive", True))
    mailbox.get_reply_queue = _followed_by(mailbox.get_reply_queue, lambda _, queue: setattr(queue, "exclusive", True))
    receiver.__init__ = _followed_by(receiver.__init__, lambda built, _: setattr(built.queue, "exclusive", True))


def _followed_by(method: Any, amend: Callable[[Any, Any], None]) -> Any:
    @wraps(method)
    def amended(self: Any, *args: Any, **kwargs: Any) -> Any:
        amend(self, result := method(self, *args, **kwargs))
        return result

    return amended


def command_context(app: Celery, *, quiet: bool) -> Any:
    """What Celery's commands expect as click's `obj`."""
    return _module("bin.base").CLIContext(app=app, no_color=False, workdir=None, quiet=quiet)


# A worker's requests. The functions that list them may be called on any thread.


def active_requests() -> Iterator[Any]:
    return _members(_module("worker.state").active_requests)


def held_requests(consumer: Any) -> Iterator[Any]:
    """Every request that the worker holds, started or not. Some appear twice.

    Not `state.requests`, where a second delivery of a task id replaces the first.
    """
    yield from _members(_module("worker.state").reserved_requests)
    yield from active_requests()
    yield from (request for request, _ in _timed_requests(consumer))
    yield from _rate_limited_requests(consumer)


def take_deferred_requests(consumer: Any) -> list[Any]:
    """Remove and return the requests that wait for their `eta` or rate limit. The worker will not start them."""
    timed = _timed_requests(consumer)
    limited = _rate_limited_requests(consumer)
    for _, entry in timed:
        entry.cancel()
    for bucket in filter(None, consumer.task_buckets.values()):
        bucket.clear_pending()
    return [*(request for request, _ in timed), *limited]


def is_active(request: Any) -> bool:
    return request in _module("worker.state").active_requests


def is_held(request: Any) -> bool:
    # Before 5.7, a lost connection also removes running requests from the reserved set.
    return request in _module("worker.state").reserved_requests or is_active(request)


def reserve(request: Any) -> None:
    _module("worker.state").task_reserved(request)


def forget(request: Any) -> None:
    """Drop a request whose message has been requeued."""
    request.acknowledged = True
    _module("worker.state").task_ready(request)


def mark_as_not_started(request: Any) -> None:
    _module("worker.state").active_requests.discard(request)
    request.time_start = None
    request.worker_pid = None


def has_stock_request(task: Any) -> bool:
    return bool(task.Request == _module("app.task").Task.Request)


def tracer_arguments(request: Any, *, is_empty: bool) -> tuple[Any, ...]:
    """What Celery has the pool call its tracer with. A body that is known to be empty need not be decoded again."""
    if is_empty:
        return request.type, request.id, request.request_dict, ((), {}, None), None, None
    return request.type, request.id, request.request_dict, request.body, request.content_type, request.content_encoding


def is_dropped_as_revoked(request: Any) -> bool:
    """Also if it has expired. An error, as from the result backend, is only logged."""
    try:
        return bool(request.revoked())
    except Exception:
        _module("concurrency.base").logger.exception("Cannot store that task %s was revoked", request.id)
        return True


def restart_time_limits(request: Any) -> None:
    """Those of the prefork pool's job that began with this request."""
    if (job := request._apply_result and request._apply_result()) and job._on_timeout_set and not job.ready():
        job._on_timeout_cancel(job)
        job._on_timeout_set(job, job._soft_timeout, job._timeout)


def call_as_the_pool_does(callback: Callable[..., object], *args: Any) -> None:
    """Call a request's callback. An error, as in sending an event, is only logged."""
    try:
        callback(*args)
    except Exception:
        _module("concurrency.base").logger.exception("Pool callback raised exception")


def _members(requests: Any) -> Iterator[Any]:
    # Copying a set is atomic; iterating is not.
    return filter(None, (reference() for reference in requests.data.copy()))


def _timed_requests(consumer: Any) -> list[tuple[Any, Any]]:
    """The requests that wait for an `eta`, each with its timer entry. Before 5.7, only the timer tracks them."""
    timer = getattr(consumer, "timer", None)
    request_class = _module("worker.request").Request
    entries = (item.entry for item in (() if timer is None else timer.schedule._queue.copy()))
    with_arguments = (entry for entry in entries if entry.args and not entry.canceled)
    return [(entry.args[0], entry) for entry in with_arguments if isinstance(entry.args[0], request_class)]


def _rate_limited_requests(consumer: Any) -> list[Any]:
    buckets = filter(None, list(getattr(consumer, "task_buckets", {}).values()))
    return [request for bucket in buckets for request, _ in list(bucket.contents)]


# Starting and stopping a worker, and its hooks


def stop_flags() -> tuple[object, object]:
    """The flags for a warm and for a cold shutdown. Each is None, False or an exit status."""
    state = _module("worker.state")
    return state.should_stop, state.should_terminate


def stop_with_failure() -> None:
    _module("worker.state").should_stop = _module("platforms").EX_FAILURE


def is_running(worker_or_consumer: Any) -> bool:
    return bool(worker_or_consumer.blueprint.state == _module("bootsteps").RUN)


def is_closing(worker: Any) -> bool:
    return worker.blueprint.state in (_module("bootsteps").CLOSE, _module("bootsteps").TERMINATE)


def silence_shutdown_notice(worker: Any) -> None:
    """On SIGTERM, Celery would write a notice straight to stdout."""
    _module("apps.worker").install_worker_term_handler(worker, verbose=False)


def wrap_revoke_command(wrapper: Callable[..., Any]) -> None:
    """`wrapper` is called with Celery's handler, followed by that handler's arguments."""
    commands = _module("worker.control").Panel.data
    commands["revoke"] = partial(wrapper, commands["revoke"])


def before_each_revoke(receiver: Callable[[], None]) -> None:
    def notify_then_handle(handler: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        receiver()
        return handler(*args, **kwargs)

    commands = _module("worker.control").Panel.data
    for name in ("revoke", "revoke_by_stamped_headers", "terminate"):
        commands[name] = partial(notify_then_handle, commands[name])


def on_hard_time_limit(receiver: Callable[[Any, float], None]) -> None:
    """`receiver` gets the request and the limit. Before 5.7, some pools and settings send no signal for this."""
    request_class = _module("worker.request").Request
    on_timeout = request_class.on_timeout

    def notify_then_handle(request: Any, soft: bool, timeout: float) -> Any:
        if not soft:
            receiver(request, timeout)
        return on_timeout(request, soft, timeout)

    request_class.on_timeout = notify_then_handle


def on_lost_process(receiver: Callable[[Any, BaseException], None]) -> None:
    """`receiver` gets the request and the error. Celery sends no signal for a task that it then requeues or retries."""
    request_class = _module("worker.request").Request
    on_failure = request_class.on_failure

    def notify_then_handle(request: Any, exc_info: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(error := getattr(exc_info.exception, "exc", exc_info.exception), WorkerLostError):
            receiver(request, error)
        return on_failure(request, exc_info, *args, **kwargs)

    request_class.on_failure = notify_then_handle


def wrap_prefetch_restoring(consumer: Any, wrap: Callable[[Any], Any]) -> None:
    restore = consumer._restore_prefetch_count_after_connection_restart
    consumer._restore_prefetch_count_after_connection_restart = wrap(restore)


_NAMES = {
    "_state": "get_current_app _get_active_apps",
    "app.defaults": "DEFAULTS",
    "app.control": "Control.Mailbox.get_queue Control.Mailbox.get_reply_queue",
    "app.task": "Task._get_exec_options Task.before_start Task.Request",
    "app.utils": "filter_hidden_settings find_app",
    "apps.worker": "install_worker_term_handler",
    "bin.base": "CLIContext",
    "bootsteps": "RUN CLOSE TERMINATE",
    "concurrency.base": "logger",
    "platforms": "EX_FAILURE",
    "worker.consumer.consumer": (
        "Consumer._restore_prefetch_count_after_connection_restart Consumer.on_connection_error_after_connected"
    ),
    "worker.consumer.tasks": "Tasks",
    "worker.control": "Panel.data revoke revoke_by_stamped_headers terminate",
    "worker.state": "active_requests reserved_requests task_reserved task_ready should_stop should_terminate",
}
# Attributes of instances, and methods that only subclasses have.
_MEMBERS = {
    "app.base:Celery": "set_as_current",
    "backends.base:Backend": "_store_result _get_task_meta_for",
    "bootsteps:Blueprint": "on_close state",
    "events.receiver:EventReceiver": "queue",
    "schedules:crontab": " ".join(f"_orig_{field}" for field in CRON_FIELDS),
    "worker.consumer.consumer:Consumer": (
        "call_soon controller hub initial_prefetch_count loop on_task_request prefetch_multiplier "
        "task_buckets task_consumer timer"
    ),
    "worker.request:Request": (
        "_apply_result acknowledged body content_encoding content_type delivery_info message on_accepted on_failure "
        "on_success on_timeout request_dict revoked time_limits time_start worker_pid"
    ),
}


def check() -> None:
    for module, names in _NAMES.items():
        require("celery", *(f"celery.{module}:{name}" for name in names.split()))
    for path, names in _MEMBERS.items():
        require_members("celery", f"celery.{path}", *names.split())
    require_members("billiard", "billiard.pool:ApplyResult", "ready", "_timeout")
    require_members("billiard", "billiard.pool:ApplyResult", "_on_timeout_cancel", "_on_timeout_set", "_soft_timeout")
    # Celery's timer and rate limits are kombu's classes.
    require_members("kombu", "kombu.asynchronous.timer:Timer", "_queue", "schedule")
    require_members("kombu", "kombu.asynchronous.timer:Entry", "args", "canceled", "cancel")
    require_members("kombu", "kombu.utils.limits:TokenBucket", "contents", "clear_pending")
