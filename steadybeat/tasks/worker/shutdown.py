"""Whether this worker has been told to stop. Celery's flags then hold an exit status, which may be 0."""

from steadybeat.tasks.compat import celery


def is_cold() -> bool:
    """Running tasks are not waited for."""
    _, cold = celery.stop_flags()
    return _is_set(cold)


def has_begun() -> bool:
    return any(map(_is_set, celery.stop_flags()))


def _is_set(exit_status: object) -> bool:
    return exit_status is not None and exit_status is not False
