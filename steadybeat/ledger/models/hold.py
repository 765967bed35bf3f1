"""A hold: an operator's order that nothing new may start, for all jobs or for some."""

from django.db import models

from steadybeat.executors.labels import LABEL_LIMIT
from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.fields import ExactName
from steadybeat.ledger.models.job import Job
from steadybeat.ledger.models.scope import Scope


class Hold(Row):
    """There is at most one for each team and tag. With neither, it covers everything."""

    team = ExactName(max_length=LABEL_LIMIT, default="")
    tag = ExactName(max_length=LABEL_LIMIT, default="")
    actor = models.CharField(max_length=255)
    by_global_role = models.BooleanField(default=True, help_text="If so, a team's operator cannot end or replace it.")
    reason = models.TextField(default="")
    since = models.DateTimeField()
    until = models.DateTimeField(null=True, help_text="When beat ends it. Without this, it lasts until its release.")
    ended_at = models.DateTimeField(null=True, help_text="The row stays until all of its jobs are free.")

    @property
    def scope(self) -> Scope:
        return Scope(frozenset([self.team]) if self.team else None, tags=frozenset(filter(None, [self.tag])))

    @property
    def subject(self) -> str:
        """What it covers, to go into a sentence."""
        team = self.team and f'the team "{self.team}"'
        tag = self.tag and f'the tag "{self.tag}"'
        return " in ".join(filter(None, [tag, team])) or "everything"

    def covers(self, job: Job) -> bool:
        return self.scope.includes(job)
