"""Typed readers for `STEADYBEAT_*` options. A Django setting wins over the variable of the same name."""

import math
import os
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

PREFIX = "STEADYBEAT_"
_FLAGS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


class ConfigError(ImproperlyConfigured):
    """A configuration mistake. The message tells the operator how to fix it."""


def raw_option(name: str) -> Any:
    """The option as it was given, or None where it is unset or blank."""
    if settings.configured and hasattr(settings, PREFIX + name):
        return getattr(settings, PREFIX + name)
    return os.environ.get(PREFIX + name, "").strip() or None


def text_option(name: str, default: str = "") -> str:
    value = raw_option(name)
    return default if value is None else str(value)


def list_option(name: str) -> list[str]:
    value = raw_option(name) or []
    items = value.split(",") if isinstance(value, str) else value
    return [text for item in items if (text := str(item).strip())]


def flag_option(name: str, default: bool = False) -> bool:
    value = text_option(name, str(default))
    if value.lower() not in _FLAGS:
        raise ConfigError(f'{PREFIX}{name} is "{value}"; use true or false')
    return _FLAGS[value.lower()]


def number_option(name: str, default: float, *, least: float) -> float:
    value = text_option(name, str(default))
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not least <= number < math.inf:
        raise ConfigError(f'{PREFIX}{name} is "{value}"; use a number of at least {least:g}')
    return number
