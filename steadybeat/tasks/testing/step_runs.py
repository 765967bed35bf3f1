"""Executes a workflow's run, a step or a step's part in the test's thread.

Unlike those of other runs, a step's parts are rows of the ledger, so that `again` repeats only those that failed.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from typing import Any

from steadybeat.executors.contract import Executor
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.runtime import in_process
from steadybeat.executors.runtime.in_process import RunResult
from steadybeat.executors.runtime.runner import NewParts
from steadybeat.ledger import queries
from steadybeat.ledger.follow_on import next_run
from steadybeat.ledger.models import Node, Run
from steadybeat.ledger.runs import parts as stored_parts
from steadybeat.ledger.runs.claiming import Claim
from steadybeat.ledger.workflows import starting
from steadybeat.tasks.execution import executor_run, parts
from steadybeat.tasks.execution.active_run import ActiveRun

AroundUserCode = Callable[[], AbstractContextManager[object]]


class _Host(ActiveRun):
    """Nothing monitors it, so nothing interrupts it."""

    def __init__(self, claim: Claim, around_user_code: AroundUserCode) -> None:
        super().__init__(claim)
        self._around_user_code = around_user_code

    def interruptible(self) -> AbstractContextManager[object]:
        return self._around_user_code()


def execute(claim: Claim, executor: type[Executor], around_user_code: AroundUserCode) -> Outcome:
    from unittest import mock  # Slow to import, and every process imports this module.

    host = _Host(claim, around_user_code)
    counts: dict[str, int] = {}
    with closing(parts.new_buffer(executor, claim)) as buffer:
        with in_process.on_this_thread(), around_user_code():
            outcome, new_parts = executor_run.call_runner(host, executor, buffer)
        if new_parts is not NewParts.NONE:
            with mock.patch.object(parts, "broadcast_workers", return_value=[Node(id=None, name=in_process.WORKER)]):
                counts = parts.store_parts(claim, new_parts, buffer, host.idempotency_key)
    lines, progress = host.close()
    if claim.part:
        stored_parts.report_part(claim, outcome, lines, counts, None)
    elif counts:
        stored_parts.spread(claim, outcome, lines, counts, progress)
    elif claim.job.is_workflow and outcome.status is Status.SUCCEEDED:
        starting.start(claim, lines, None)
    else:
        next_run.report_run(claim, outcome, lines, progress, None)
    return outcome


def result_of(run: Run, exceptions: dict[Any, BaseException | None]) -> RunResult:
    return RunResult(
        status=Status(run.status),
        output=run.output,
        reason=run.reason,
        error=run.error,
        exception=exceptions.get(run.id),
        notes=[line.text for line in queries.log_of(run)] if run.log_size else [],
        progress=run.progress,
        levels=run.levels or [],
        parts=list(parts.PartResults(run.id)) if run.levels else [],
        attempt=run.attempt,
        job=run.job.label,
    )
