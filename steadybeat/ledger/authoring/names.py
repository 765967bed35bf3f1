"""Which names a team's admin may give to a new job. Runs, history and followers all find a job by its name."""

from steadybeat.executors.jobs.problems import Problem, field_problem
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.registry import registry
from steadybeat.ledger import queries
from steadybeat.ledger.authoring import calls, sharing
from steadybeat.ledger.authoring.author import Author
from steadybeat.ledger.jobs.diff import name_is_taken
from steadybeat.ledger.jobs.references import names_in_code
from steadybeat.ledger.models import EVERYTHING, Change
from steadybeat.ledger.workflows.waits import wakeups


def problem(author: Author, spec: JobSpec) -> Problem | None:
    """For a name that no current job has."""
    name = spec.name
    if author.is_global:
        return None
    executor = registry.find(name)
    if executor and executor.type == name and set(executor.teams) != {spec.team}:
        if not calls.is_offered(executor, author.teams):
            return name_is_taken(name)
        return field_problem(
            name, "name", "the job of this name gets all enqueued runs of that executor; choose another"
        )
    # A task of `django.tasks` has a job PATH@QUEUE for each further queue.
    is_task = name in registry.celery_tasks() or registry.find_django_task(name.partition("@")[0])
    if is_task or name in names_in_code() or (_is_awaited_by_others(author, name) and not _was_own(author, name)):
        return name_is_taken(name)
    return None


def _is_awaited_by_others(author: Author, name: str) -> bool:
    """The new job would start those jobs, and hand them its output."""
    followers = queries.jobs(EVERYTHING, state="current").filter(awaits=wakeups.JOB + name)
    if not all(map(author.administers.includes, followers.only("name", "team", "tags", "workflow_id"))):
        return True
    return any(name in job.spec.jobs_named.values() for job in sharing.others_mentioning(name, author.administers))


def _was_own(author: Author, name: str) -> bool:
    """A team may delete a job that others wait for, and create it again."""
    deletion = Change.objects.filter(job_name=name, action__in=["deleted", "retired"]).order_by("id").last()
    return bool(deletion and deletion.team in author.teams)
