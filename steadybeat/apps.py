from importlib import import_module

from django.apps import AppConfig

from steadybeat.config import own_loggers

# Each connects its signal receivers, system checks or Celery tasks when imported.
_SELF_CONNECTING = (
    "tasks.alerting",
    "tasks.bridge",
    "tasks.checks",
    "tasks.execution.executor_run",
    "tasks.run_job",
    "tasks.probes",
    "tasks.rollups",
    "tasks.run_log",
    "tasks.schedulers",
    "tasks.plain.shown_arguments",
    "tasks.worker.bootstrap",
)


class SteadybeatConfig(AppConfig):
    name = "steadybeat"
    verbose_name = "Steadybeat"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        for module in _SELF_CONNECTING:
            import_module(f"steadybeat.{module}")
        own_loggers.keep_enabled()
