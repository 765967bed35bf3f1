"""The state of a Celery task for each status of a run."""

from celery import states

from steadybeat.executors.outcome import Status

STATES = {
    Status.QUEUED: states.PENDING,
    Status.SENT: states.PENDING,
    Status.RUNNING: states.STARTED,
    Status.SUCCEEDED: states.SUCCESS,
    Status.FAILED: states.FAILURE,
    Status.LOST: states.FAILURE,
    Status.CANCELLED: states.REVOKED,
    Status.SKIPPED: states.REVOKED,
    Status.MISSED: states.REVOKED,
}
