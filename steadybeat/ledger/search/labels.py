"""Refuses a filter by team or tag that selects no job. After a typing error, "all clear" would be a wrong answer."""

from steadybeat.executors.labels import nearest
from steadybeat.ledger import queries
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Scope


class UnknownLabelError(RefusedError):
    def __init__(self, field: str, message: str) -> None:
        """`field` is "team" or "tag"."""
        super().__init__(message)
        self.field = field


def narrowed(visible: Scope, team: str, *tags: str) -> Scope:
    """As `Scope.narrowed`. A label that only hidden jobs have gets the same refusal as one that no job has."""
    tags = tuple(tag for tag in tags if tag.strip())
    of_team = visible.narrowed(team=team)
    wanted = of_team
    for tag in tags:
        wanted = wanted.narrowed(tag=tag)
    if not (team.strip() or tags) or _has_jobs(wanted):
        return wanted
    jobs = queries.jobs(visible, state="current")
    if team.strip() and not _has_jobs(of_team):
        close = nearest(team, jobs.exclude(team="").values_list("team", flat=True).distinct())
        raise UnknownLabelError("team", f'no job has the team "{team}"{close}')
    for tag in tags:
        if not _has_jobs(visible.narrowed(tag=tag)):
            raise UnknownLabelError("tag", f'no job has the tag "{tag}"{nearest(tag, queries.tags_of(jobs))}')
    subject = " and ".join(f'the tag "{tag}"' for tag in tags)
    raise UnknownLabelError("tag", f"no job has {subject}" + (f' in the team "{team}"' if team.strip() else ""))


def _has_jobs(scope: Scope) -> bool:
    return queries.jobs(scope, state="current").exists()
