"""Refuses, or warns of, a team or a tag that no job has. After a typing error, "all clear" would be a wrong answer.

A label that only hidden jobs have gets the same answer as one that no job has, and is never suggested.
"""

from collections.abc import Collection

from django.db.models import QuerySet
from django.utils.translation import gettext

from steadybeat.executors.labels import LABEL_LIMIT, nearest
from steadybeat.executors.text import shortened
from steadybeat.ledger import queries
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Job, Scope


class UnknownLabelError(RefusedError):
    def __init__(self, field: str, message: str) -> None:
        """`field` is "team" or "tag"."""
        super().__init__(message)
        self.field = field


def narrowed(visible: Scope, team: str, *tags: str, consequence: str = "") -> Scope:
    """As `Scope.narrowed`, but refuses a filter that selects no current job. `consequence` goes into the refusal."""
    tags = tuple(tag for tag in tags if tag.strip())
    of_team = visible.narrowed(team=team)
    wanted = of_team
    for tag in tags:
        wanted = wanted.narrowed(tag=tag)
    if not (team.strip() or tags) or _current(wanted).exists():
        return wanted
    if team.strip() and not _current(of_team).exists():
        raise UnknownLabelError("team", _no_team(team, teams_of(_current(visible)), consequence))
    for tag in tags:
        if not _current(visible.narrowed(tag=tag)).exists():
            raise UnknownLabelError("tag", _no_tag(tag, queries.tags_of(_current(visible)), consequence))
    subject = " and ".join(f'the tag "{tag}"' for tag in tags) + (f' in the team "{team}"' if team.strip() else "")
    raise UnknownLabelError("tag", f"no job has {subject}{consequence}")


def warnings(visible: Scope, teams: Collection[str] = (), tags: Collection[str] = ()) -> list[str]:
    """For labels that may be mistyped, or merely ahead of their first job. Retired jobs count."""
    known_teams = teams_of(queries.jobs(visible)) if teams else []
    known_tags = queries.tags_of(queries.jobs(visible)) if tags else set()
    yet = " " + gettext("yet")
    return [
        *(_no_team(team, known_teams, yet) for team in sorted(set(teams).difference(known_teams))),
        *(_no_tag(tag, known_tags, yet) for tag in sorted(set(tags) - known_tags)),
    ]


def teams_of(jobs: QuerySet[Job]) -> list[str]:
    return list(jobs.exclude(team="").order_by("team").values_list("team", flat=True).distinct())


def _current(scope: Scope) -> QuerySet[Job]:
    return queries.jobs(scope, state="current")


def _no_team(team: str, known: Collection[str], ending: str) -> str:
    return _with_nearest(gettext('no job has the team "%s"'), team, known, ending)


def _no_tag(tag: str, known: Collection[str], ending: str) -> str:
    return _with_nearest(gettext('no job has the tag "%s"'), tag, known, ending)


def _with_nearest(sentence: str, typed: str, known: Collection[str], ending: str) -> str:
    typed = shortened(typed, 2 * LABEL_LIMIT)
    return sentence % typed + ending + nearest(typed, known)
