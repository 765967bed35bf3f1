"""The graph of a workflow's run."""

from django.db import models

from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.fields import ExactName, JsonText, SparseIndex
from steadybeat.ledger.models.job import Job
from steadybeat.ledger.models.run import Run


class Step(Row):
    """One step in one run of a workflow. The lock on that run's row guards all of its steps."""

    WORKFLOW_OF = "id = (SELECT workflow_id FROM steadybeat_step WHERE id = %s)"
    """An SQL condition on runs, which takes a step's id."""

    id = models.UUIDField(primary_key=True)
    workflow = models.ForeignKey(Run, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    position = models.IntegerField(help_text="Each step comes after those that it depends on.")
    name = ExactName(max_length=255)
    key = models.UUIDField(help_text="The idempotency key of its runs.")
    job = models.ForeignKey(Job, models.DO_NOTHING, related_name="+", db_constraint=False)
    parents = JsonText(help_text="The positions of the steps that it comes after.")
    followers = JsonText(help_text="The positions of the steps that come after it.")
    ancestors = models.TextField(default="0", help_text="In hex: a bit for each position that it comes after at all.")
    run_if = models.CharField(max_length=10)
    optional = models.BooleanField(default=False)
    parameter_names = JsonText(null=True, help_text="Which of the workflow's parameters it gets.")

    parents_left = models.IntegerField()
    parents_are_fine = models.BooleanField(default=True, help_text="Of those that have ended.")
    follows_failure = models.BooleanField(default=False)

    run = models.ForeignKey(
        Run,
        models.DO_NOTHING,
        null=True,
        related_name="+",
        db_index=False,
        db_constraint=False,
        help_text="Its latest attempt, once it has been released.",
    )
    is_carried = models.BooleanField(default=False, help_text="It keeps its run from an earlier run of the workflow.")
    earlier_run = models.UUIDField(null=True, help_text="The run that it carries, or whose parts it takes over.")
    series = models.UUIDField(null=True, help_text="That of its attempts, also in earlier runs of the workflow.")
    attempts = models.IntegerField(default=0)
    ended_at = models.DateTimeField(null=True)
    fails_workflow = models.BooleanField(default=False)

    class Meta(Row.Meta):
        constraints = [models.UniqueConstraint(fields=["workflow", "position"], name="steadybeat_step_once")]
        indexes = [
            models.Index(fields=["workflow", "name"], name="steadybeat_step_name"),
            SparseIndex(fields=["earlier_run"], name="steadybeat_step_earlier"),
        ]

    def has_ancestor(self, position: int) -> bool:
        return self.has_ancestor_among(1 << position)

    def has_ancestor_among(self, positions: int) -> bool:
        """Takes one bit for each position."""
        return bool(int(self.ancestors, 16) & positions)
