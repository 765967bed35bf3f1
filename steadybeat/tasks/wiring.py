"""The receivers and system checks that every process needs: web, beat, worker or command.

Each is connected by name and imported when it is first needed, so a process loads only the code that it uses. Nothing
here starts a thread or opens a connection. A signal calls its receivers in the order in which they appear here.
"""

import pkgutil
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

from celery import signals as celery_signals
from django import db
from django.apps import apps
from django.core.checks import Tags, register
from django.db.models.signals import post_delete, post_save, pre_migrate

import steadybeat
from steadybeat.config import own_loggers
from steadybeat.executors.registry import registry
from steadybeat.ledger import signals as ledger_signals
from steadybeat.ledger.bridge import admin_log
from steadybeat.tasks.outside import key_masking

_Receivers = tuple[tuple[Any, str], ...]

_LEDGER_RECEIVERS: _Receivers = (
    (ledger_signals.run_finished, "tasks.sentry.reporting:on_run_finished"),
    (ledger_signals.run_finished, "alerts.rules.outcomes:on_run_finished"),
    (ledger_signals.run_finished, "tasks.run_log:on_run_finished"),
    (ledger_signals.successes_counted, "alerts.rules.outcomes:on_successes_counted"),
    (ledger_signals.approval_requested, "alerts.rules.workflows:on_approval_requested"),
    (ledger_signals.run_requested, "tasks.enqueuing.hints:on_run_requested"),
    (ledger_signals.job_changed, "tasks.sentry.reporting:on_job_changed"),
    (ledger_signals.job_changed, "alerts.rules.outcomes:on_job_changed"),
    (ledger_signals.hold_changed, "tasks.sentry.reporting:on_job_changed"),
    (ledger_signals.wakeups_committed, "ledger.upkeep.wakeups:on_committed"),
)
_CELERY_RECEIVERS: _Receivers = (
    # When a task is published. `shown_arguments` reads the headers that `identity` sets.
    (celery_signals.before_task_publish, "tasks.plain.identity:identify"),
    (celery_signals.before_task_publish, "tasks.plain.shown_arguments:hide_secrets"),
    (celery_signals.after_task_publish, "tasks.plain.identity:track_published"),
    # When a task is received or executed.
    (celery_signals.task_received, "tasks.plain.replacements:on_received"),
    (celery_signals.task_revoked, "tasks.plain.replacements:on_revoked"),
    (celery_signals.task_unknown, "tasks.plain.replacements:on_unknown"),
    (celery_signals.task_prerun, "tasks.sentry.reporting:filter_events_during_runs"),
    (celery_signals.task_failure, "tasks.plain.replacements:on_failure"),
    (celery_signals.task_failure, "tasks.plain.attempt:keep_the_traceback"),
    (celery_signals.task_postrun, "tasks.plain.attempt:end"),
    # When a beat starts, with our scheduler or with another.
    (celery_signals.beat_init, "tasks.beat:finish_tick_on_shutdown"),
    (celery_signals.beat_init, "tasks.bridge.other_beats.stock_beat:attach"),
    # In a worker's main process, from its start to its stop.
    (celery_signals.worker_init, "tasks.execution.isolation.scope:open_process_table"),
    (celery_signals.worker_init, "tasks.execution.isolation.scope:track_threads"),
    (celery_signals.worker_init, "tasks.worker.bootstrap:load"),
    (celery_signals.celeryd_after_setup, "tasks.worker.bootstrap:start"),
    (celery_signals.worker_before_create_process, "tasks.execution.isolation.pool_process:replace_without_delay"),
    (celery_signals.worker_before_create_process, "tasks.worker.intake.reconnecting:prepare_pool"),
    (celery_signals.worker_ready, "tasks.worker.bootstrap:mark_ready"),
    (celery_signals.worker_shutdown, "tasks.worker.bootstrap:stop"),
    # In each pool process.
    (celery_signals.worker_process_init, "tasks.execution.isolation.pool_process:exit_between_tasks"),
    (celery_signals.worker_process_init, "tasks.execution.isolation.scope:track_threads"),
    (celery_signals.worker_process_init, "tasks.worker.bootstrap:load_if_spawned"),
    (celery_signals.worker_process_shutdown, "tasks.worker.bootstrap:close_pools"),
)
_paths: list[str] = []


@cache  # Django calls `ready()` again when a test overrides INSTALLED_APPS.
def install() -> None:
    for start in (celery_signals.beat_init, celery_signals.worker_init, celery_signals.worker_process_init):
        start.connect(_load_or_exit)
    for signal, path in (*_LEDGER_RECEIVERS, *_CELERY_RECEIVERS):
        signal.connect(_named(path), weak=False)
    ledger_signals.load_receivers = _load_ledger_receivers
    _register_system_checks()
    _hook_into_django()

    # The `executors` package cannot import Django, so these give it its access to the database.
    registry.installed_ledger = _named("tasks.schedulers:InstalledLedger")
    registry.find_celery_task = _named("tasks.enqueuing.targets:loaded_task")
    registry.after_pool_call = db.close_old_connections  # Celery does this around each task, but only in its thread.


@cache
def load_all() -> None:
    """Import what is connected by name, and the public names, and register the Celery tasks.

    A server calls this before it forks or starts threads, so that no run or request waits for an import.
    """
    for path in _paths:
        _imported(path)
    for name in steadybeat.__all__:
        getattr(steadybeat, name)
    _imported("tasks.run_job")
    _imported("tasks.execution.executor_run:register_tasks")()
    _imported("tasks.execution.pulling:register_task")()


def _load_or_exit(**_: Any) -> None:
    """Celery would only log the error, and go on without Steadybeat."""
    try:
        load_all()
    except Exception:
        raise SystemExit(f"{traceback.format_exc()}steadybeat: cannot start") from None


@cache
def _load_ledger_receivers() -> None:
    for _, path in _LEDGER_RECEIVERS:
        _imported(path)


def _named(path: str) -> Callable[..., Any]:
    """Stands for the function at `module:name`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return _imported(path)(*args, **kwargs)

    call.__qualname__ = path  # For logs and traces.
    _paths.append(path)
    return call


@cache
def _imported(path: str) -> Any:
    found = pkgutil.resolve_name(f"steadybeat.{path}")
    own_loggers.keep_enabled()
    return found


def _register_system_checks() -> None:
    register(_named("tasks.checks:check_configuration"), "steadybeat")
    register(_named("tasks.alerting:check_configuration"), "steadybeat")
    register(_named("tasks.checks:check_server"), "steadybeat", Tags.database)
    register(_named("tasks.bridge.checks:check_schedules"), "steadybeat", Tags.database)


def _hook_into_django() -> None:
    pre_migrate.connect(_named("ledger.db.migrate:refuse_under_live_processes"), weak=False)
    key_masking.install()
    if apps.is_installed("django_celery_beat"):
        _watch_periodic_tasks()
        admin_log.install()


def _watch_periodic_tasks() -> None:
    from django_celery_beat import models

    from steadybeat.tasks.bridge import change_stamp  # It imports those models.

    schedules = (models.IntervalSchedule, models.CrontabSchedule, models.SolarSchedule, models.ClockedSchedule)
    on_save = _named("tasks.bridge.on_save:on_save")
    on_delete = _named("tasks.bridge.on_save:on_row_change")

    def on_any_save(sender: type, **kwargs: Any) -> None:
        if issubclass(sender, (models.PeriodicTask, *schedules)):
            on_save(sender, **kwargs)

    # For every sender, since a proxy model sends signals under its own class.
    post_save.connect(on_any_save, weak=False)
    # Django turns off fast deletes for any model with a receiver, so this receiver is connected per model.
    for model in [models.PeriodicTask, *models.PeriodicTask.__subclasses__()]:
        post_delete.connect(on_delete, model, weak=False)
    change_stamp.install()
