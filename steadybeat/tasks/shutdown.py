"""Whether this worker has been told to stop. Celery's flags then hold an exit status, which may be 0."""

from celery.worker import state


def is_cold() -> bool:
    """Running tasks are not waited for."""
    return _is_set(state.should_terminate)


def has_begun() -> bool:
    return _is_set(state.should_stop) or is_cold()


def _is_set(exit_status: object) -> bool:
    return exit_status is not None and exit_status is not False
