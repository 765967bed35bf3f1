"""Whether this process is the standalone app, or an app installed in a Django project."""

import os

from django.conf import ENVIRONMENT_VARIABLE, settings

STANDALONE_SETTINGS = "steadybeat.config.settings"


def settings_module() -> str:
    """The name of the settings module. Empty if the project called `settings.configure()`."""
    if settings.configured:
        return settings.SETTINGS_MODULE or ""
    return os.environ.get(ENVIRONMENT_VARIABLE) or STANDALONE_SETTINGS


def is_standalone() -> bool:
    return settings_module() == STANDALONE_SETTINGS
