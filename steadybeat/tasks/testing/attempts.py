"""Executes one claimed run in the test's thread, and records its outcome."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django import db
from django.db import transaction

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import Executor
from steadybeat.executors.registry import registry
from steadybeat.executors.runtime.in_process import Attempt, RunResult
from steadybeat.executors.scheduler.bodies import generated_executor
from steadybeat.ledger.models import Job
from steadybeat.ledger.runs import finishing, logs, plain_tasks
from steadybeat.ledger.runs.claiming import Claim
from steadybeat.tasks import project
from steadybeat.tasks.execution import job_code
from steadybeat.tasks.execution.history import LedgerHistory
from steadybeat.tasks.plain.call import PlainCall
from steadybeat.tasks.testing import declaring, step_runs
from steadybeat.tasks.testing.eager_call import EagerCall


def execute_in_workflow(claim: Claim) -> BaseException | None:
    """Returns the exception that failed it, if any. The ledger has the rest."""
    if claim.job.is_plain_task:
        return execute(claim).exception
    return step_runs.execute(claim, _executor_of(claim.job), _as_if_in_autocommit).exception


def execute(claim: Claim) -> RunResult:
    job = claim.job
    run = claim.run
    eager = None
    if job.is_plain_task:
        app = project.celery_app()
        app.loader.import_default_modules()
        eager = EagerCall(app, PlainCall.of(app, job, run, json.dumps(job.settings)))
    attempt = Attempt(
        executor=generated_executor(job.executor, eager.apply) if eager else _executor_of(job),
        policy=job.policy,
        hooks=job_code.hooks_of(job),
        job_name=job.label,
        settings=job.settings,
        parameters=run.parameters or {},
        scheduled_for=(run.scheduled_for or run.requested_at).astimezone(job.zone),
        number=run.attempt,
        history=LedgerHistory(claim),
        idempotency_key=run.idempotency_key(job),
        id=str(run.id),
        is_step=bool(run.step_id),
        claim=claim,
        around_user_code=_as_if_in_autocommit,
    )
    with _as_if_in_autocommit():  # For the `after` callbacks.
        outcome = attempt.execute()
    lines = [logs.Line(claim.at, level, text) for level, text in attempt.log]
    if eager and eager.retry:
        plain_tasks.report(run, outcome, lines, attempt.progress, [eager.retry], is_retried=True)
    else:
        finishing.report_outcome(run, outcome, lines, attempt.progress)
    return attempt.result(outcome)


def _executor_of(job: Job) -> type[Executor]:
    def fail(run: RunContext) -> None:
        run.errored(f'this process has no executor "{job.executor}"; load its module with STEADYBEAT_MODULES')

    found = declaring.given_executors.get(job.executor) or registry.find(job.executor)
    return found or generated_executor(job.executor, fail)


@contextmanager
def _as_if_in_autocommit() -> Iterator[None]:
    """On a worker, `on_commit` callbacks are called, and a query that fails spoils no transaction."""
    with ExitStack() as stack:
        for connection in db.connections.all(initialized_only=True):
            if connection.in_atomic_block:
                stack.enter_context(_in_savepoint(connection))
        yield


@contextmanager
def _in_savepoint(connection: Any) -> Iterator[None]:
    earlier = len(connection.run_on_commit)
    savepoint = connection.savepoint()  # Not `atomic`, inside which a durable block would be refused.
    try:
        yield
    finally:
        try:
            connection.savepoint_commit(savepoint)
        except db.Error:
            transaction.set_rollback(False, connection.alias)
            connection.savepoint_rollback(savepoint)
            del connection.run_on_commit[earlier:]
        while len(connection.run_on_commit) > earlier:
            _, callback, is_robust = connection.run_on_commit.pop(earlier)
            try:
                callback()
            except Exception:
                if not is_robust:
                    raise
