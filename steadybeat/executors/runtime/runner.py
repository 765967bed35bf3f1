"""The order of a run's steps, and the one place that calls user code: predicates, callbacks and bodies.

A worker and the testing kit both call `Runner.execute_run` and `Runner.execute_part`. A run that has parts passes
through `execute_run` twice: first to create the parts, then to reduce them once all have ended.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import NO_HOOKS, Executor, Hooks
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.jobs.problems import InvalidJobError, problems_from
from steadybeat.executors.outcome import Cause, Outcome, Status
from steadybeat.executors.runtime import shards
from steadybeat.executors.runtime.exits import CleanExit, call_user_code
from steadybeat.executors.runtime.host import RunnerHost
from steadybeat.executors.runtime.log_capture import capturing
from steadybeat.executors.runtime.part_buffer import PartBuffer
from steadybeat.executors.runtime.parts import EndedParts, combined_outcome
from steadybeat.executors.secrets import resolve_secrets

logger = logging.getLogger(__name__)

NO_VERDICT = "execute() returned without a verdict: call run.succeeded() or run.errored()"


class Interrupted(BaseException):
    """Raised inside a body that has to stop now. Not an Exception, so that `except Exception` does not catch it."""

    def __init__(self, outcome: Outcome | None = None) -> None:
        self.outcome = outcome or Outcome(Status.CANCELLED, reason="interrupted", cause=Cause.ERROR)
        super().__init__(self.outcome.reason)


class NewParts(Enum):
    """Which parts the caller of `Runner` has to create."""

    NONE = auto()
    SHARDS = auto()
    """One for each shard of the job or, for a broadcast, for each worker."""
    MAPPED = auto()
    """One for each item in the `PartBuffer`."""


class StepResult(NamedTuple):
    outcome: Outcome
    new_parts: NewParts


@dataclass
class Runner:
    """Takes one run, or one part of it, through user code. An exception in that code becomes a storable outcome."""

    run: RunContext
    host: RunnerHost
    hooks: Hooks = NO_HOOKS
    _is_part: bool = field(default=False, init=False)

    def execute_run(
        self, executor: type[Executor], policy: Policy, buffer: PartBuffer, ended_parts: EndedParts | None = None
    ) -> StepResult:
        """Reduce, refuse, shard or execute the run. Then call the `after` hooks, unless parts have to run first."""
        is_sharded = False
        if ended_parts is not None:
            outcome = self._reduce(executor, policy, ended_parts)
        elif refusal := self.begin(executor):
            outcome = refusal
        elif is_sharded := shards.are_used_by(policy):
            outcome = Outcome(Status.SUCCEEDED)  # Each shard executes the body, as a part.
        else:
            outcome = self._mapping_into(buffer, partial(self.execute_body, executor))
        result = self._result(outcome, buffer, is_sharded=is_sharded)
        if result.new_parts is NewParts.NONE and not self.host.is_being_terminated():
            self.end(result.outcome)
        return result

    def execute_part(self, executor: type[Executor], level: str, item: Any, buffer: PartBuffer) -> StepResult:
        """Execute a shard or a mapped item. Hooks belong to the whole run, so none is called here."""
        if refusal := self._prepare(executor):
            outcome = refusal
        else:
            outcome = self._mapping_into(buffer, partial(self._execute_part_body, executor, level, item))
        return self._result(outcome, buffer)

    def begin(self, executor: type[Executor] | None = None) -> Outcome | None:
        """Prepare the settings, test the predicates and call the `before` hooks.

        Returns an outcome if the body must not run. A plain Celery task has no `executor`.
        """

        def steps() -> Outcome | None:
            if executor:
                self._prepare_settings(executor)
            if not all(call_user_code(predicate, self.run) for predicate in self.hooks.predicates):
                return Outcome(Status.SKIPPED, reason="its condition was false", cause=Cause.CONDITION)
            for callback in self.hooks.before:
                with suppress(CleanExit):
                    call_user_code(callback, self.run)
            return None

        has_settings = executor and (executor.Settings or self.run.settings or self.run.parameters)
        return self._guarded(steps) if has_settings or self.hooks.predicates or self.hooks.before else None

    def execute_body(self, executor: type[Executor]) -> Outcome:
        def body() -> Outcome | None:
            try:
                call_user_code(lambda: executor().execute(self.run))
            except CleanExit:
                return self.run.concluded(None)
            return self.run.verdict

        return self._guarded(body) or Outcome.of_error(NO_VERDICT)

    def end(self, outcome: Outcome) -> None:
        """Call the `after` hooks, which cannot change the outcome."""
        if outcome.status is Status.SKIPPED:
            return
        # The callbacks of a run that timed out have to run past that timeout.
        uninterruptible = Runner(self.run, RunnerHost())
        for callback in self.hooks.after:
            result = uninterruptible._call(partial(callback, self.run, outcome))
            if result.status is not Status.SUCCEEDED:
                report_failed_callback(self.run, result)

    def _execute_part_body(self, executor: type[Executor], level: str, item: Any) -> Outcome:
        """A shard executes the executor's body. A mapped item is passed to the method that its level names."""
        self._is_part = True
        if self.run.shard:
            return self.execute_body(executor)
        return self._call(lambda: getattr(executor(), level)(self.run, item))

    def _reduce(self, executor: type[Executor], policy: Policy, parts: EndedParts) -> Outcome:
        def reduce() -> Any:
            if hasattr(executor, "reduce"):
                return executor().reduce(self.run, parts.results)  # type: ignore[attr-defined]
            return shards.outputs(policy, parts.results) if shards.are_used_by(policy) else parts.body_output

        reduced = self._prepare(executor) or self._call(reduce)
        return combined_outcome(reduced, parts.levels, parts.first_error).storable()

    def _mapping_into(self, buffer: PartBuffer, body: Callable[[], Outcome]) -> Outcome:
        """Call a body, and let it use `run.map` for that long."""
        self.host.part_buffer = buffer
        outcome = body()
        self.host.part_buffer = None
        if outcome.status is Status.SUCCEEDED:
            buffer.seal()
        return outcome

    def _result(self, outcome: Outcome, buffer: PartBuffer, *, is_sharded: bool = False) -> StepResult:
        """Only a step that succeeded, and was not stopped, creates parts."""
        outcome = self.host.final_outcome(outcome)
        if outcome.status is not Status.SUCCEEDED:
            return StepResult(outcome, NewParts.NONE)
        if is_sharded:
            return StepResult(outcome, NewParts.SHARDS)
        return StepResult(outcome, NewParts.MAPPED if buffer.counts else NewParts.NONE)

    def _call(self, function: Callable[[], Any]) -> Outcome:
        """Call a part's method, `reduce` or a callback. These succeed unless they raise or call `run.errored`."""

        def steps() -> Outcome:
            try:
                return self.run.concluded(call_user_code(function))
            except CleanExit:
                return self.run.concluded(None)

        self.run.verdict = None  # A callback must not inherit the body's verdict.
        outcome = self._guarded(steps)
        assert outcome
        return outcome

    def _prepare(self, executor: type[Executor]) -> Outcome | None:
        """Returns an outcome if the settings could not be prepared."""
        return self._guarded(lambda: self._prepare_settings(executor))

    def _prepare_settings(self, executor: type[Executor]) -> None:
        """Resolve the secrets in the run's settings, and validate them into the executor's `Settings` model."""
        parameters = self.run.parameters
        # Parameters often hold users' text, so secrets are resolved only in the job's own settings.
        own = {key: value for key, value in self.run.settings.items() if key not in parameters}
        self.run.settings = resolve_secrets(own, self.run.mask) | parameters
        if executor.Settings:
            try:
                self.run.settings = executor.Settings.model_validate(self.run.settings, strict=False)
            except ValidationError as error:
                # Pydantic's message quotes only the two ends of a long input, so a secret there would not be masked.
                raise InvalidJobError(problems_from("", executor.Settings, error.errors(), "settings")) from None
            self.run.mask.add_secret_fields(self.run.settings)

    def _guarded(self, steps: Callable[[], Outcome | None]) -> Outcome | None:
        """Call user code with its log captured, and turn any exception into an outcome."""
        try:
            with capturing(self.run), self.host.interruptible():
                outcome = steps()
        except Interrupted as interruption:
            where = Outcome.of_error(interruption).error
            stop = interruption.outcome
            outcome = Outcome(stop.status, reason=stop.reason, error=where, exception=interruption, cause=stop.cause)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # sys.exit(1) and asyncio's CancelledError fail the run too.
            outcome = Outcome.of_error(error)
        return outcome and outcome.storable(self.run.mask, of_part=self._is_part)


def report_failed_callback(run: RunContext, failure: Outcome) -> None:
    logger.error("A callback of %s failed: %s", run.job_name, failure.reason)
    run.note(f"A callback failed: {failure.error or failure.reason}", logging.ERROR)
