"""A workflow that a scheduler declares, and its steps."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Never, NoReturn, Self, TypeVar

from pydantic import BaseModel

from steadybeat.executors.contract import Hooks
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.jobs.steps import label_of
from steadybeat.executors.registry import registry
from steadybeat.executors.scheduler.bodies import settings_from
from steadybeat.executors.scheduler.builder import Builder, Length, NamedJob, RunBuilder, SchedulerError
from steadybeat.executors.scheduler.calling import Calling, TaskOwner
from steadybeat.executors.scheduler.task import DeclaredJob


class AnyStep(Builder):
    """A step's place in the graph."""

    def __init__(self, workflow: "Workflow", name: str) -> None:
        super().__init__(f'{workflow._label}, step "{name}"')
        self._workflow = workflow
        self.name = name
        """The step's name within its workflow."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {label_of(self._workflow.job_name, self.name)}>"

    def after(self, *steps: "AnyStep | str | Iterable[AnyStep | str]") -> Self:
        """Start only once these steps have ended. Give each as the step or its name, alone or in a list."""
        for given in steps:
            parents = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            self._add("after", *map(self._parent_name, parents))
        return self

    def run_if(self, rule: Literal["succeeded", "failed", "always"]) -> Self:
        """Run if all the earlier steps "succeeded" (the default), if any "failed", or "always"."""
        return self._set(run_if=rule)

    def optional(self) -> Self:
        """Let the workflow go on, and succeed, even if this step fails."""
        return self._set(optional=True)

    def repeat(self, always: bool = True) -> Self:
        """Run this step in every attempt of the workflow, even after a success. With False, never, even a clean-up."""
        return self._set(repeat=always)

    def _parent_name(self, parent: object) -> str:
        if isinstance(parent, str):
            return parent
        if not isinstance(parent, AnyStep):
            hint = "; for a callback use on_success or on_failure" if callable(parent) else ""
            raise self._error(f"after takes steps or their names, not a {type(parent).__name__}{hint}")
        if parent._workflow is not self._workflow:
            raise self._error(f'the step "{parent.name}" belongs to another workflow; wait for that with wait_for_job')
        return parent.name


class WaitingStep(AnyStep):
    """A step that has no body, and holds no worker. Unless it sleeps, it needs a `timeout`."""


class Step(AnyStep, Calling, RunBuilder):
    """A step that runs a body. Create it with `Workflow.step`, and give it one `call`.

    A function gets those of the workflow's settings and parameters that are named like its arguments.
    """

    _kind = "step"

    def __init__(self, workflow: "Workflow", name: str) -> None:
        super().__init__(workflow, name)
        self.scheduler = workflow.scheduler
        self._code_name = label_of(workflow.job_name, name)

    def poll(self, interval: Length) -> Self:
        """Call the body again after this long, until it returns something true. This needs a `timeout`."""
        return self._set(poll=interval)


S = TypeVar("S", bound=AnyStep)


class Workflow(DeclaredJob):
    """A job that is made of steps. Create it with `Scheduler.workflow`.

    It takes a frequency, constraints and policies as a `Task` does. `when` and `before` are called before its first
    step. It has no later callbacks: to do something at its end, add a step with `run_if`.
    """

    _kind = "workflow"

    def __init__(self, scheduler: TaskOwner, name: str) -> None:
        super().__init__(scheduler, name)
        self._steps: dict[str, AnyStep] = {}
        self._settings: dict[str, Any] = {}

    def step(self, name: str) -> Step:
        """Add a step that runs a body, and return it."""
        return self._added(Step(self, name))

    def approval(self, name: str, *, by: str) -> WaitingStep:
        """Add a step that waits until someone of the group or team `by` approves it, and return it."""
        return self._added(WaitingStep(self, name)._set(approval=by))

    def wait_for_job(self, name: str, job: str | NamedJob) -> WaitingStep:
        """Add a step that waits for the success of a task, a workflow or a job given by its full name. Return it."""
        return self._added(WaitingStep(self, name)._set(wait_for={"job": self._job_name(job)}))

    def wait_for_event(self, name: str, event: str) -> WaitingStep:
        """Add a step that waits for an event, and return it."""
        return self._added(WaitingStep(self, name)._set(wait_for={"event": event}))

    def sleep(self, name: str, length: Length) -> WaitingStep:
        """Add a step that waits for this long, and return it."""
        return self._added(WaitingStep(self, name)._set(sleep=length))

    def settings(self, settings: Mapping[str, Any] | BaseModel | None = None, /, **more: Any) -> Self:
        """Set the settings that its steps share. Each gets those that it takes, and has no value of its own for."""
        try:
            self._settings |= settings_from(settings or {}, **more)
        except TypeError as error:
            raise self._error(error) from None
        return self

    def on_success(self, callback: Never) -> NoReturn:
        raise self._no_callback("on_success", "succeeded")

    def on_failure(self, callback: Never) -> NoReturn:
        raise self._no_callback("on_failure", "failed")

    def after(self, callback: Never) -> NoReturn:
        raise self._no_callback("after", "always", " To run it after another job, use after_job.")

    def spec(self) -> JobSpec:
        """The definition of its job. Raises SchedulerError for any mistake that would stop a start-up."""
        if not self._steps:
            raise self._error('it has no steps; add one with .step("name").call(...)')
        bodies = {step.name: step._required_body() for step in self._steps_with_bodies()}
        graph = {name: dict(step._fields) for name, step in self._steps.items()}
        for name, body in bodies.items():
            graph[name] |= {"executor": body.name, "settings": body.settings}
        return self._check_can_fire(self._parse_with({"steps": graph, "settings": self._settings}, bodies.values()))

    def install(self) -> None:
        """Register its hooks, and its steps' executors and hooks, so that this process can execute them."""
        for step in self._steps_with_bodies():
            step.install()
        registry.hooks[self.job_name] = Hooks(self._callbacks.get("when", []), self._callbacks.get("before", []))

    def uninstall(self) -> None:
        registry.hooks.pop(self.job_name, None)
        for step in self._steps_with_bodies():
            step.uninstall()

    def _steps_with_bodies(self) -> list[Step]:
        return [step for step in self._steps.values() if isinstance(step, Step)]

    def _added(self, step: S) -> S:
        if not isinstance(step.name, str) or not step.name or step.name != step.name.strip():
            raise self._error(f"a step's name is text without outer spaces, not {step.name!r}")
        if self._steps.setdefault(step.name, step) is not step:
            raise self._error(f'two steps are named "{step.name}"')
        return step

    def _no_callback(self, kind: str, rule: str, more: str = "") -> SchedulerError:
        return self._error(
            f"no worker is there when a workflow ends, so {kind} would never be called; "
            f'add a last step with .run_if("{rule}") instead.{more}'
        )
