"""Does for a test what people and other systems would do to a workflow's run, and has the stand-in worker go on."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.executors.pools.future import DeadlockError
from steadybeat.executors.runtime.in_process import RunResult
from steadybeat.ledger import operations, queries
from steadybeat.ledger.models import Job, Run, Stage, Trigger
from steadybeat.ledger.on_demand import marks, reruns
from steadybeat.ledger.runs import creation, finishing
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.workflows import approvals, events, graph
from steadybeat.tasks.testing import futures, step_runs
from steadybeat.tasks.testing.worker import NAME, Worker

_NEED_AN_ANSWER = (Cause.WAITING_FOR_APPROVAL, Cause.WAITING_FOR_EVENT, Cause.WAITING_FOR_JOB)


class Driver:
    def __init__(
        self,
        worker: Worker,
        job: Job,
        parameters: Mapping[str, Any] | None,
        time: datetime | None,
        outputs: dict[str, Any],
    ) -> None:
        if unknown := outputs.keys() - {job.follows}:
            raise ValueError(f'outputs has "{min(unknown)}", but the schedule of "{job.name}" is not after that job')
        self._worker = worker
        self._run = operations.run_now(job.name, actor=NAME, settings=parameters, scheduled_for=time)
        if job.follows:
            follows = {"job": job.follows, "run": None, "output": outputs.get(job.follows)}
            Run.objects.filter(pk=self._run.id).update(follows=follows)
        self._go_on()

    def latest(self) -> Run:
        if Worker.current is not self._worker:
            raise RuntimeError('use the workflow inside its "with start_workflow(...)" block')
        return queries.latest_attempt(queries.get_run(self._run.id))

    def result(self) -> RunResult:
        if not (run := self.latest()).is_finished:
            raise DeadlockError(self.summary())
        return step_runs.result_of(run, self._worker.exceptions)

    def steps(self) -> dict[str, RunResult]:
        return {
            step.name: step_runs.result_of(
                step.run or Run(job=step.job, attempt=0, reason="it has not been reached"), self._worker.exceptions
            )
            for step in graph.steps_of(self.latest())
        }

    def waiting(self) -> dict[str, str]:
        runs = {step.name: step.run for step in graph.steps_of(self.latest())}
        return {name: run.reason or run.status for name, run in runs.items() if run and not run.is_finished}

    def summary(self) -> str:
        it = f'the workflow "{self._run.job.name}"'
        if Worker.current is not self._worker:
            return it
        if (run := self.latest()).is_finished:
            return f"{it}: {run.status}{run.reason and ', '}{run.reason}"
        waits = [f'the step "{name}" is {reason}' for name, reason in self.waiting().items()]
        return f"{it} has not ended: {'; '.join(waits) or run.reason or run.status}"

    def send_event(self, name: str, payload: Any) -> None:
        self.latest()
        events.send(name, payload)
        self._go_on()

    def succeed_job(self, name: str, output: Any) -> None:
        time = self.latest().requested_at
        job = queries.get_job(name)
        slot = job.timetable.latest(time, job.anchor) if job.has_slots else None
        with transaction() as txn:
            job = txn.lock_job_named(name)
            run = creation.open_run(txn, job, Trigger.BACKFILL if slot else Trigger.MANUAL, slot)
            finishing.finish(txn, job, run, Outcome(Status.SUCCEEDED, output))
        self._go_on()

    def answer(self, step: str, actor: str, note: str, *, refuse: bool) -> None:
        approvals.answer(self.latest(), step, actor=actor, groups=None, refuse=refuse, note=note)
        self._go_on()

    def advance(self, length: timedelta) -> None:
        self.latest()
        self._worker.work(length)
        self._go_on()

    def cancel(self) -> None:
        operations.cancel(self.latest().id, actor=NAME)
        self._go_on()

    def again(self, from_step: str | None, everything: bool) -> None:
        self._run = reruns.run_again(self.latest(), actor=NAME, from_step=from_step, everything=everything)
        self._go_on()

    def mark(self, step: str, note: str, output: Any) -> None:
        self._run = marks.mark_succeeded(self.latest(), step, actor=NAME, note=note, output=output)
        self._go_on()

    def _go_on(self) -> None:
        """Time stands still while the test has to answer, or that wait would time out during another step's sleep."""
        unanswered = Run.objects.filter(
            stage=Stage.WAITING, cause__in=_NEED_AN_ANSWER, job__workflow_id=self._run.job_id
        )
        self._worker.work(None, lambda: self.latest().is_finished, lambda: not unanswered.exists())
        futures.resolve_ended()
