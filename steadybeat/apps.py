from django.apps import AppConfig

from steadybeat.config import own_loggers


class SteadybeatConfig(AppConfig):
    name = "steadybeat"
    verbose_name = "Steadybeat"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from steadybeat.tasks import wiring  # It imports models, which load after this module.

        wiring.install()
        own_loggers.keep_enabled()
