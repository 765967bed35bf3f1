"""Answers a body's questions about earlier runs from the ledger."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property, partial
from typing import Any, TypeVar

from django import db

from steadybeat.executors.checkpoints import CheckpointError
from steadybeat.executors.history import Saved
from steadybeat.ledger import checkpoints, sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job
from steadybeat.ledger.runs.claiming import Claim
from steadybeat.ledger.workflows.outputs import StoredOutputs
from steadybeat.tasks.execution import ledger_calls
from steadybeat.tasks.testing.detection import is_under_test

T = TypeVar("T")


class LedgerHistory:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._outputs = StoredOutputs(claim.run)

    def last_success_at(self) -> datetime | None:
        return self._last_success_of_workflow if self._claim.job.workflow_id else self._claim.job.last_success_at

    def output_names(self) -> list[str]:
        return self._read_outputs(self._outputs.names)

    def outputs(self, names: Sequence[str]) -> dict[str, Any]:
        return self._read_outputs(partial(self._outputs.read, names))

    def find_checkpoint(self, key: str, name: str) -> Saved | None:
        return ledger_calls.call(partial(checkpoints.find, self._claim, key, name), purpose="read a checkpoint")

    def save_checkpoint(self, key: str, name: str, result: Saved) -> Saved:
        save = partial(checkpoints.save, self._claim, key, name, result)
        return ledger_calls.call(save, purpose="store a checkpoint")

    def check_can_save(self) -> None:
        if is_under_test():  # There it is written on the test's own connection.
            return
        connection = db.connections[database.primary_alias()]
        if connection.vendor == "sqlite" and connection.in_atomic_block:
            raise CheckpointError(
                "SQLite has one writer at a time, so a checkpoint would wait for the transaction that it is in; "
                "call run.checkpoint outside atomic()"
            )

    @cached_property
    def _last_success_of_workflow(self) -> datetime | None:
        read = partial(sql.select, Job, "id", [self._claim.job.workflow_id])
        return next((job.last_success_at for job in ledger_calls.call(read, purpose="read a workflow's job")), None)

    def _read_outputs(self, read: Callable[[], T]) -> T:
        """Only a step's outputs take queries."""
        return ledger_calls.call(read, purpose="read outputs") if self._claim.run.step_id else read()
