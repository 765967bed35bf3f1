"""Whether this worker is shutting down. Celery's stop flags then hold an exit status, which may be 0."""

from steadybeat.tasks.compat import celery


def is_cold() -> bool:
    """A cold shutdown does not wait for running tasks."""
    _, cold = celery.stop_flags()
    return _is_set(cold)


def has_begun() -> bool:
    return any(map(_is_set, celery.stop_flags()))


def _is_set(exit_status: object) -> bool:
    return exit_status is not None and exit_status is not False
