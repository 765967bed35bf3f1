"""The filters of the console's lists."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from django.utils.translation import gettext as _

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.console.ui.paging import parameter
from steadybeat.ledger import queries
from steadybeat.ledger.errors import NotFoundError
from steadybeat.ledger.models import Scope

TEAMS_OFFERED = 50
"""With more, the filter is a text field."""
_JOBS_SEARCHED_FOR_TAGS = 1000
_TAGS_OFFERED = 100


@dataclass(frozen=True)
class Labels:
    """The team and the tag that a list is filtered by, and the others that its form offers."""

    visible: Scope
    team: str
    tag: str

    @classmethod
    def of(cls, request: AuthenticatedRequest) -> Self:
        return cls(request.principal.scope, parameter(request, "team"), parameter(request, "tag"))

    @property
    def is_set(self) -> bool:
        return bool(self.team or self.tag)

    @cached_property
    def scope(self) -> Scope:
        return self.visible.narrowed(team=self.team, tag=self.tag)

    @cached_property
    def teams(self) -> list[str]:
        """Empty if there is nothing to choose."""
        if self.visible.teams is None:
            named = self.visible.jobs().filter(team__gt="").order_by("team").values_list("team", flat=True)
            found = set(named.distinct()[: TEAMS_OFFERED + 1])
        else:
            found = set(self.visible.teams) if len(self.visible.teams) > 1 else set()
        return sorted(found.union(filter(None, [self.team])))

    @property
    def has_many_teams(self) -> bool:
        return len(self.teams) > TEAMS_OFFERED

    @cached_property
    def tags(self) -> list[str]:
        """Suggestions from the newest jobs, since no index holds the tags."""
        newest = queries.jobs(self.visible).order_by("-pk").values_list("tags", flat=True)[:_JOBS_SEARCHED_FOR_TAGS]
        return sorted({tag for tags in newest for tag in tags})[:_TAGS_OFFERED]


def choice(request: AuthenticatedRequest, name: str, choices: Collection[str]) -> str:
    """A query parameter that is empty or one of the choices. Raises NotFoundError for any other value."""
    if (value := parameter(request, name)) and value not in choices:
        values = {"name": name, "value": value[:100], "choices": ", ".join(choices)}
        raise NotFoundError(_("the filter “%(name)s=%(value)s” is unknown; choose from %(choices)s") % values)
    return value
