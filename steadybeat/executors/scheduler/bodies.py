"""Converts the target of `Task.call` (a function, an executor or a Celery task) into an executor with settings."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import Executor
from steadybeat.executors.jobs.parameters import FUNCTION_PREFIX as FUNCTION_PREFIX
from steadybeat.executors.jobs.parameters import plain_data
from steadybeat.executors.registry import CELERY_PREFIX, django_task_path
from steadybeat.executors.scheduler.arguments import FunctionCall


@dataclass(frozen=True)
class Body:
    name: str
    """The job's `executor`."""
    settings: dict[str, Any] = field(default_factory=dict)
    executor: type[Executor] | None = None
    """The class that executes the body in this process, or None if only its name is known."""
    missing: str = ""
    """Why its function cannot be called without parameters, if so."""

    @property
    def executor_class(self) -> type[Executor] | None:
        """The class that workers need. A Celery task's is only for running it in process."""
        return None if self.name.startswith(CELERY_PREFIX) else self.executor


def body_of(
    job_name: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *, is_step: bool = False
) -> Body:
    """Raises TypeError if the target cannot be called with these arguments."""
    if isinstance(target, str):
        return Body(target, settings_from(*args, **kwargs))
    if isinstance(target, type) and issubclass(target, Executor):
        return Body(target.type, settings_from(*args, **kwargs), target)
    if isinstance(target, Executor):
        raise TypeError(f"pass the class {type(target).__name__}, since each run gets a new instance")
    if path := django_task_path(target):
        raise TypeError(f'give a Django task by its path: .call("{path}")')
    if not callable(target):
        raise TypeError(
            f"call takes a function, an executor or a Celery task, not {type(target).__name__}; "
            "pass the function itself, without calling it"
        )
    # Look at the class, since a mock instance has every attribute. Celery's proxies forward `__class__`.
    if hasattr(target.__class__, "apply_async"):
        return _celery_body(target, args, kwargs)
    call = FunctionCall(target, args, kwargs, is_step=is_step)
    is_async = inspect.iscoroutinefunction(target) or inspect.iscoroutinefunction(type(target).__call__)
    executor = generated_executor(FUNCTION_PREFIX + job_name, call, job_name, is_async=is_async)
    return Body(executor.type, executor=executor, missing=call.missing)


def settings_from(*given: Any, **keywords: Any) -> dict[str, Any]:
    """An executor's settings, from a mapping or an instance of its model, and from keywords."""
    if not given and list(keywords) == ["settings"] and isinstance(keywords["settings"], Mapping | BaseModel):
        given = (keywords["settings"],)
        keywords = {}
    if len(given) > 1 or not all(isinstance(settings, Mapping | BaseModel) for settings in given):
        raise TypeError("give an executor's settings as keywords, as one dict or as its Settings")
    return {**plain_data(given[0] if given else {}), **plain_data(keywords)}


def generated_executor(
    type_name: str, body: Callable[[RunContext], Any], shown_as: str = "", *, is_async: bool = False
) -> type[Executor]:
    class Generated(Executor):
        type = type_name
        name = shown_as
        listed = False
        runs_code = True

        @staticmethod
        def arguments_model() -> Any:
            return body.model if isinstance(body, FunctionCall) else None

        def do_execute(self, run: RunContext) -> Any:
            return body(run)

    class Awaiting(Generated):
        async def do_execute(self, run: RunContext) -> Any:
            return await body(run)

    return Awaiting if is_async else Generated


def _celery_body(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Body:
    signature: Any = target if isinstance(target, dict) else target.s()
    if signature.subtask_type:
        raise TypeError(f"a Celery {signature.subtask_type} is not one task; call a function that starts it")
    signature = signature.clone(args, kwargs)

    def call_directly(run: RunContext) -> Any:
        return signature.type(*run.settings.get("args", ()), **run.settings.get("kwargs", {}))

    settings = {key: signature[key] for key in ("args", "kwargs", "options") if signature[key]}
    name = CELERY_PREFIX + signature.task
    return Body(name, settings, generated_executor(name, call_directly))
