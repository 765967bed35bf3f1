"""The receivers, system checks and Celery tasks that every process needs: web, beat, worker or command.

Nothing here starts a thread or opens a connection. A signal calls its receivers in the order in which they appear here.
"""

from functools import cache

from celery import signals as celery_signals
from django.apps import apps
from django.core.checks import Tags, register

from steadybeat.alerts.rules import outcomes, workflows
from steadybeat.executors.registry import registry
from steadybeat.ledger import signals as ledger_signals
from steadybeat.ledger.bridge import admin_log
from steadybeat.ledger.db import migrate
from steadybeat.ledger.upkeep import wakeups
from steadybeat.ledger.workflows.waits.wakeups import committed as wakeups_committed
from steadybeat.tasks import alerting, beat, checks, run_job, run_log, schedulers
from steadybeat.tasks.bridge.checks import check_schedules
from steadybeat.tasks.bridge.other_beats import stock_beat
from steadybeat.tasks.enqueuing import hints, targets
from steadybeat.tasks.execution import executor_run, pulling
from steadybeat.tasks.outside import key_masking
from steadybeat.tasks.plain import attempt, identity, replacements, shown_arguments
from steadybeat.tasks.sentry import reporting
from steadybeat.tasks.worker import bootstrap


@cache  # Django calls `ready()` again when a test overrides INSTALLED_APPS.
def install() -> None:
    _connect_ledger_signals()
    _register_system_checks()
    _hook_into_django()
    _hook_into_celery()
    # The `executors` package cannot import Django, so these give it its access to the database.
    schedulers.install()
    run_job.install()
    registry.find_celery_task = targets.loaded_task


def _connect_ledger_signals() -> None:
    ledger_signals.run_finished.connect(reporting.on_run_finished)
    ledger_signals.run_finished.connect(outcomes.on_run_finished)
    ledger_signals.run_finished.connect(run_log.on_run_finished)
    ledger_signals.successes_counted.connect(outcomes.on_successes_counted)
    ledger_signals.approval_requested.connect(workflows.on_approval_requested)
    ledger_signals.run_requested.connect(hints.on_run_requested)
    ledger_signals.job_changed.connect(reporting.on_job_changed)
    ledger_signals.job_changed.connect(outcomes.on_job_changed)
    ledger_signals.hold_changed.connect(reporting.on_job_changed)
    wakeups_committed.connect(wakeups.on_committed)


def _register_system_checks() -> None:
    register(checks.check_configuration, "steadybeat")
    register(alerting.check_configuration, "steadybeat")
    register(checks.check_server, "steadybeat", Tags.database)
    register(check_schedules, "steadybeat", Tags.database)


def _hook_into_django() -> None:
    migrate.install()
    key_masking.install()
    if apps.is_installed("django_celery_beat"):
        from steadybeat.tasks.bridge import on_save  # It imports that app's models.

        on_save.install()
        admin_log.install()


def _hook_into_celery() -> None:
    executor_run.register_tasks()
    pulling.register_task()

    # When a task is published. `shown_arguments` reads the headers that `identity` sets.
    identity.install()
    shown_arguments.install()

    # When a task is executed.
    celery_signals.task_prerun.connect(reporting.filter_events_during_runs)
    replacements.install()
    attempt.install()

    # When a beat starts, with our scheduler or with another.
    celery_signals.beat_init.connect(beat.finish_tick_on_shutdown)
    celery_signals.beat_init.connect(stock_beat.attach)

    # When a worker or one of its pool processes starts or stops.
    bootstrap.install()
