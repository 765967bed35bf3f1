"""Converts the target of `Task.call` (a function, an executor or a Celery task) into an executor with settings."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from steadybeat.executors.context import RunContext, is_run_annotation
from steadybeat.executors.contract import Executor
from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.executors.secrets import SECRET_TYPES

FUNCTION_PREFIX = "task:"
"""The prefix of the `type` of an executor that is generated for a function."""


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
    def is_celery_task(self) -> bool:
        return self.name.startswith(CELERY_PREFIX)


def body_of(job_name: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Body:
    """Raises TypeError if the target cannot be called with these arguments."""
    if isinstance(target, str):
        return Body(target, settings_from(*args, **kwargs))
    if isinstance(target, type) and issubclass(target, Executor):
        return Body(target.type, settings_from(*args, **kwargs), target)
    if isinstance(target, Executor):
        raise TypeError(f"pass the class {type(target).__name__}, since each run gets a new instance")
    if not callable(target):
        raise TypeError(
            f"call takes a function, an executor or a Celery task, not {type(target).__name__}; "
            "pass the function itself, without calling it"
        )
    # Look at the class, since a mock instance has every attribute. Celery's proxies forward `__class__`.
    if hasattr(target.__class__, "apply_async"):
        return _celery_body(target, args, kwargs)
    executor = generated_executor(FUNCTION_PREFIX + job_name, _bind_arguments(target, args, kwargs), job_name)
    return Body(executor.type, executor=executor)


def settings_from(*given: Any, **keywords: Any) -> dict[str, Any]:
    """An executor's settings, from a mapping or an instance of its model, and from keywords."""
    if not given and list(keywords) == ["settings"] and isinstance(keywords["settings"], Mapping | BaseModel):
        given = (keywords["settings"],)
        keywords = {}
    if len(given) > 1 or not all(isinstance(settings, Mapping | BaseModel) for settings in given):
        raise TypeError("give an executor's settings as keywords, as one dict or as its Settings")
    return {**_plain(given[0] if given else {}), **_plain(keywords)}


def generated_executor(type_name: str, body: Callable[[RunContext], Any], shown_as: str = "") -> type[Executor]:
    class Generated(Executor):
        type = type_name
        name = shown_as
        listed = False
        runs_code = True

        def do_execute(self, run: RunContext) -> Any:
            return body(run)

    return Generated


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return _plain(value.model_dump(by_alias=True, exclude_unset=True))
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        # Every process must produce the same definition, and a set's order differs between processes.
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    # Serializing a secret type to JSON would give asterisks.
    return value.get_secret_value() if isinstance(value, SECRET_TYPES) else value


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


def _bind_arguments(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[RunContext], Any]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function.__name__} is a generator, so its body would never run; return instead of yielding")
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions have none.
        return lambda run: function(*args, **kwargs)
    parameter = _run_parameter(signature, has_arguments=bool(args or kwargs))

    def arguments(run: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if parameter is None:
            return args, kwargs
        if parameter is next(iter(signature.parameters.values())) and parameter.kind is not parameter.KEYWORD_ONLY:
            return (run, *args), kwargs
        return args, {**kwargs, parameter.name: run}

    try:
        signature.bind(*arguments(None)[0], **arguments(None)[1])
    except TypeError as error:
        shown = f"{getattr(function, '__name__', 'the function')}({', '.join(signature.parameters)})"
        raise TypeError(f'cannot call {shown}: {error}; a parameter named "run" gets the run context') from None

    def call(run: RunContext) -> Any:
        positional, keywords = arguments(run)
        return function(*positional, **keywords)

    return call


def _run_parameter(signature: inspect.Signature, *, has_arguments: bool) -> inspect.Parameter | None:
    named = [each for each in signature.parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    for parameter in named:
        if parameter.name == "run" or is_run_annotation(parameter.annotation):
            return parameter
    required = [parameter for parameter in named if parameter.default is parameter.empty]
    return required[0] if len(required) == 1 and not has_arguments else None
