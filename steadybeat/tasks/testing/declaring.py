"""Makes the jobs of schedulers as a test needs them, since no beat has declared them in its database."""

from collections.abc import Sequence

from steadybeat.executors.contract import Executor
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.scheduler.service import schedulers
from steadybeat.ledger import queries
from steadybeat.ledger.jobs import saving
from steadybeat.ledger.models import EVERYTHING, Origin

given_executors: dict[str, type[Executor]] = {}
"""The classes that tests have enqueued, by type. A test's own class is in no module that workers load."""


def declare(job_name: str, code: object = None) -> None:
    if isinstance(code, type) and issubclass(code, Executor):
        given_executors[code.type] = code
    owner = job_name.partition(".")[0]
    declared = [job for job in schedulers.get(owner).jobs if job.job_name == job_name] if owner in schedulers else []
    if declared and not queries.jobs(EVERYTHING).filter(name=job_name):
        save([declared[0].spec()], Origin.CODE, owner)


def save(specs: Sequence[JobSpec], origin: Origin, owner: str) -> None:
    # Tests seldom have the alert channels of production, and a job that names an unknown one is refused.
    quiet = [spec.model_copy(update={"alerts": spec.alerts.model_copy(update={"channels": None})}) for spec in specs]
    saving.save_jobs(quiet, origin=origin, owner=owner, actor="test", allow_ended=True)
