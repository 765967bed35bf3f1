"""What cannot be asked of an outside job."""

from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Job


def refuse_to_run(job: Job) -> None:
    if job.is_outside:
        raise RefusedError(
            f'"{job.name}" is an outside job, which Steadybeat only watches; start it where it runs, and it will report'
        )
