"""The one place that calls users' code: predicates, callbacks and bodies."""

import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import ValidationError

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import NO_HOOKS, Executor, Hooks
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.jobs.problems import InvalidJobError, problems_from
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.runtime import shards
from steadybeat.executors.runtime.exits import CleanExit, call_user_code
from steadybeat.executors.runtime.log_capture import capturing
from steadybeat.executors.runtime.parts import PartResult
from steadybeat.executors.secrets import resolve_secrets

logger = logging.getLogger(__name__)

NO_VERDICT = "execute() returned without a verdict: call run.succeeded() or run.errored()"


class Interrupted(BaseException):
    """Raised inside a body that has to stop now. Not an Exception, so that `except Exception` lets it pass."""

    def __init__(self, outcome: Outcome | None = None) -> None:
        self.outcome = outcome or Outcome(Status.CANCELLED, reason="interrupted")
        super().__init__(self.outcome.reason)


@dataclass
class Runner:
    """Takes one run, or one part of it, through users' code. No method raises; each gives a storable outcome."""

    run: RunContext
    hooks: Hooks = NO_HOOKS
    interruptible: Callable[[], AbstractContextManager[object]] = nullcontext
    """Marks the stretches in which `Interrupted` may be raised."""
    _is_part: bool = field(default=False, init=False)

    def prepare(self, executor: type[Executor]) -> Outcome | None:
        """Give the run its typed settings, with secrets resolved. An outcome means that failed."""
        return self._guarded(lambda: self._prepare_settings(executor))

    def begin(self, executor: type[Executor] | None = None) -> Outcome | None:
        """Prepare, ask the predicates and call `before`. An outcome means the body must not run."""

        def steps() -> Outcome | None:
            if executor:
                self._prepare_settings(executor)
            if not all(call_user_code(predicate, self.run) for predicate in self.hooks.predicates):
                return Outcome(Status.SKIPPED, reason="its condition was false")
            for callback in self.hooks.before:
                with suppress(CleanExit):
                    call_user_code(callback, self.run)
            return None

        has_settings = executor and (executor.Settings or self.run.settings)
        return self._guarded(steps) if has_settings or self.hooks.predicates or self.hooks.before else None

    def execute(self, executor: type[Executor]) -> Outcome:
        def body() -> Outcome | None:
            try:
                call_user_code(lambda: executor().execute(self.run))
            except CleanExit:
                return self.run.concluded(None)
            return self.run.verdict

        return self._guarded(body) or Outcome.of_error(NO_VERDICT)

    def execute_part(self, executor: type[Executor], level: str, item: Any) -> Outcome:
        """A shard executes the whole executor, and a mapped item its level's method."""
        self._is_part = True
        if self.run.shard:
            return self.execute(executor)
        return self.call(lambda: getattr(executor(), level)(self.run, item))

    def reduce(self, executor: type[Executor], policy: Policy, results: Iterable[PartResult], output: Any) -> Outcome:
        """`output` is that of the body, which stands unless there are shards or a `reduce` method."""

        def reduce() -> Any:
            if hasattr(executor, "reduce"):
                return executor().reduce(self.run, results)  # type: ignore[attr-defined]
            return shards.outputs(policy, results) if shards.are_used_by(policy) else output

        return self.prepare(executor) or self.call(reduce)

    def call(self, function: Callable[[], Any]) -> Outcome:
        """Call a part's method or `reduce`: it fails by raising or `run.errored`, and returns its output."""

        def steps() -> Outcome:
            try:
                return self.run.concluded(call_user_code(function))
            except CleanExit:
                return self.run.concluded(None)

        self.run.verdict = None  # A callback must not inherit the body's.
        outcome = self._guarded(steps)
        assert outcome
        return outcome

    def end(self, outcome: Outcome) -> None:
        """Call the `after` hooks, which cannot change the outcome."""
        if outcome.status is Status.SKIPPED:
            return
        # The callbacks of a run that timed out have to run past that timeout.
        undisturbed = Runner(self.run)
        for callback in self.hooks.after:
            result = undisturbed.call(partial(callback, self.run, outcome))
            if result.status is not Status.SUCCEEDED:
                report_failed_callback(self.run, result)

    def _prepare_settings(self, executor: type[Executor]) -> None:
        self.run.settings = resolve_secrets(self.run.settings, self.run.mask)
        if executor.Settings:
            try:
                self.run.settings = executor.Settings.model_validate(self.run.settings, strict=False)
            except ValidationError as error:
                # Pydantic's own text shows both ends of a long input, which no mask would match.
                raise InvalidJobError(problems_from("", executor.Settings, error.errors(), "settings")) from None
            self.run.mask.add_secret_fields(self.run.settings)

    def _guarded(self, steps: Callable[[], Outcome | None]) -> Outcome | None:
        try:
            with capturing(self.run), self.interruptible():
                outcome = steps()
        except Interrupted as interruption:
            where = Outcome.of_error(interruption).error
            stop = interruption.outcome
            outcome = Outcome(stop.status, reason=stop.reason, error=where, exception=interruption)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # sys.exit(1) and asyncio's CancelledError fail the run too.
            outcome = Outcome.of_error(error)
        return outcome and outcome.storable(self.run.mask, of_part=self._is_part)


def report_failed_callback(run: RunContext, failure: Outcome) -> None:
    logger.error("A callback of %s failed: %s", run.job_name, failure.reason)
    run.note(f"A callback failed: {failure.error or failure.reason}", logging.ERROR)
