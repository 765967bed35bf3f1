"""Keeps Steadybeat's loggers working under a project's `disable_existing_loggers`, whenever that is applied."""

import logging
from functools import cache


def keep_enabled() -> None:
    """For the loggers that exist by now. Their levels, filters and handlers remain the project's to set."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        is_ours = name.partition(".")[0] == "steadybeat" and isinstance(logger, logging.Logger)
        if is_ours and not isinstance(logger, _NeverDisabled):
            kind: type = type(logger)
            logger.__class__ = _never_disabled(kind)


class _NeverDisabled(logging.Logger):
    disabled = property(lambda self: False, lambda self, value: None)


@cache
def _never_disabled(kind: type) -> type:
    """A project may have set a logger class of its own."""
    return type(kind.__name__, (_NeverDisabled, kind), {})
