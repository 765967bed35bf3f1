"""Options, read from Django's settings or the environment."""

from steadybeat.config.options import (
    ConfigError,
    flag_option,
    list_option,
    number_option,
    raw_option,
    text_option,
)

__all__ = ["ConfigError", "flag_option", "list_option", "number_option", "raw_option", "text_option"]
