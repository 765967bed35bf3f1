"""A task's arguments as a run's settings.

Each argument is stored under its name, however it was passed, so that limits, forms and job files can refer to it.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, create_model, model_validator

BY_POSITION = "*"
"""The setting that lists, in order, the names of the arguments that were passed by position."""
UNNAMED = "*args"
"""The setting for any further positional arguments."""

_Kind = inspect.Parameter
Call = tuple[list[Any], dict[str, Any]]


class Arguments(BaseModel):
    """Base of the `Settings` of a task's executor."""

    # The pattern keeps the two settings above from being masked as unknown, and out of forms.
    model_config = ConfigDict(extra="forbid", json_schema_extra={"patternProperties": {r"^\*": {}}})

    _positional: ClassVar[list[str]]
    _positional_only: ClassVar[list[str]]
    _takes_more: ClassVar[bool]
    _is_wrapped: ClassVar[bool]
    """A decorator may add or remove arguments, so the function's signature cannot rule a call out."""
    _call: Call = PrivateAttr()

    @model_validator(mode="wrap")
    @classmethod
    def _bind(cls, settings: Any, validate: Callable[[Any], Self]) -> Self:
        args, kwargs = call_in(settings)
        for name in cls._positional_only[len(args) :]:  # A job file can give these only by name.
            if name not in kwargs:
                break
            args.append(kwargs.pop(name))
        if len(args) > len(cls._positional) and not cls._takes_more:
            raise ValueError(f"too many positional arguments: the task takes {len(cls._positional)}, not {len(args)}")
        twice = [name for name in cls._positional[len(cls._positional_only) : len(args)] if name in kwargs]
        if twice and not cls._is_wrapped:
            raise ValueError(f'the task got two values for "{twice[0]}"')
        # By position, since the function may have renamed a parameter while the run waited.
        arguments = validate(kwargs | dict(zip(cls._positional, args, strict=False)))
        arguments._call = (args, kwargs)
        return arguments


def model_for(function: Callable[..., Any], *, takes_context: bool) -> type[Arguments]:
    parameters = list(inspect.signature(function).parameters.values())[takes_context:]
    kinds = {each.kind for each in parameters}
    is_wrapped = hasattr(function, "__wrapped__")

    class Base(Arguments):
        model_config = ConfigDict(extra="allow" if is_wrapped or _Kind.VAR_KEYWORD in kinds else "forbid")
        _positional = [each.name for each in parameters if each.kind <= _Kind.POSITIONAL_OR_KEYWORD]
        _positional_only = [each.name for each in parameters if each.kind is _Kind.POSITIONAL_ONLY]
        _is_wrapped = is_wrapped
        _takes_more = is_wrapped or _Kind.VAR_POSITIONAL in kinds

    named = [each for each in parameters if each.kind not in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)]
    fields: dict[str, Any] = {_field_name(each.name): (Any, _field(each, is_wrapped)) for each in named}
    return create_model("Settings", __base__=Base, **fields)


def settings_for(model: type[Arguments], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if BY_POSITION in kwargs or UNNAMED in kwargs:
        raise ValueError(f'a keyword argument of a task cannot be named "{BY_POSITION}" or "{UNNAMED}"')
    named = {}
    for name, value in zip(model._positional, args, strict=False):
        if name in kwargs:
            break
        named[name] = value
    positions = {BY_POSITION: list(named), UNNAMED: list(args[len(named) :])}
    return {**named, **kwargs, **{key: value for key, value in positions.items() if value}}


def call_in(settings: Mapping[str, Any]) -> Call:
    """The reverse of `settings_for`."""
    kwargs = dict(settings)
    names = kwargs.pop(BY_POSITION, [])
    unnamed = kwargs.pop(UNNAMED, [])
    if not (isinstance(unnamed, list) and isinstance(names, list) and all(str(name) in kwargs for name in names)):
        raise ValueError(f'"{BY_POSITION}" must be a list of the names of other settings, and "{UNNAMED}" a list')
    return [*(kwargs.pop(str(name)) for name in names), *unnamed], kwargs


def _field_name(name: str) -> str:
    is_reserved = name.startswith(("_", "model_")) or hasattr(Arguments, name)
    return f"argument_{name}" if is_reserved else name


def _field(parameter: inspect.Parameter, is_optional: bool) -> Any:
    if parameter.default is parameter.empty and not is_optional:
        return Field(alias=parameter.name)
    # Only forms show the default. The function applies its own.
    if isinstance(parameter.default, str | int | float):
        return Field(parameter.default, alias=parameter.name)
    return Field(default_factory=lambda: None, alias=parameter.name)
