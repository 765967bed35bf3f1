"""In which team an author may put a job."""

from collections.abc import Iterator

from steadybeat.executors.jobs.problems import Problem, field_problem, some_names
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.ledger.authoring.author import Author
from steadybeat.ledger.models import Job


def problems(author: Author, spec: JobSpec, stored: Job | None) -> Iterator[Problem]:
    """The author administers the stored job, so only the side that it goes to is left to check."""
    if author.is_global or (stored and stored.team == spec.team) or spec.team in author.teams:
        return
    if author.is_held_to_names:
        yield field_problem(spec.name, "team", "a token that is held to named jobs cannot change their team")
    elif spec.team:
        yield field_problem(spec.name, "team", f"you are an admin only in {some_names(author.teams)}", spec.team)
    else:
        message = "only an admin of the whole installation may leave a job without one"
        choice = f"give {'one of ' if author.teams[1:] else ''}{some_names(author.teams)}"
        yield field_problem(spec.name, "team", f"{message}; {choice}")
