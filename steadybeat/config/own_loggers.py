"""Keeps Steadybeat's loggers enabled when a project's logging configuration sets `disable_existing_loggers`."""

import logging
from functools import cache


def keep_enabled() -> None:
    """Protect the loggers that exist now. The project can still set their levels, filters and handlers."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        is_ours = name.partition(".")[0] == "steadybeat" and isinstance(logger, logging.Logger)
        if is_ours and not isinstance(logger, _NeverDisabled):
            kind: type = type(logger)
            logger.__class__ = _never_disabled(kind)


class _NeverDisabled(logging.Logger):
    disabled = property(lambda self: False, lambda self, value: None)


@cache
def _never_disabled(kind: type) -> type:
    """A subclass of the logger's class, which may be one that the project has set."""
    return type(kind.__name__, (_NeverDisabled, kind), {})
