"""Stores an entry's arguments as JSON, in a way that leaves the task's message unchanged under any serializer."""

import json
from typing import Any

from celery import Signature
from celery.beat import BeatLazyFunc
from kombu import serialization
from kombu.exceptions import KombuError
from kombu.utils.json import dumps, loads, register_type

_CONTAINERS = {kind: f"steadybeat.{kind.__name__}" for kind in (tuple, set, frozenset, dict)}

# Only the decoders are wanted. Each encoder is registered for a dummy class, so the project's own messages do not
# change.
for _kind, _marker in _CONTAINERS.items():
    register_type(type(_marker, (), {}), _marker, list, _kind)  # type: ignore[arg-type]


def serializer_of(app: Any, entry: Any) -> str:
    task_serializer = getattr(app.tasks.get(entry["task"]), "serializer", None)
    return str((entry.get("options") or {}).get("serializer") or task_serializer or app.conf.task_serializer)


def stored(key: str, value: Any, serializer: str = "json") -> Any:
    """The JSON form of a list or dict. Raises ValueError if the task would not receive the same value."""
    if any(isinstance(each, BeatLazyFunc) for each in (value.values() if isinstance(value, dict) else value)):
        raise ValueError(f"{key}: a BeatLazyFunc cannot be stored; compute the value in the task")
    try:
        if serializer == "json":
            return json.loads(dumps(value))
        sent = serialization.dumps(value, serializer)
        try:
            return _encode_losslessly(value)
        except TypeError:
            if serialization.dumps(loads(text := dumps(value)), serializer) != sent:
                raise
            return json.loads(text)
    except (TypeError, RecursionError) as error:
        raise ValueError(f"{key} cannot be stored as JSON: {error}; pass plain values") from None
    except KombuError as error:
        raise ValueError(f'{key} cannot be sent with the serializer "{serializer}": {error}') from None


def _encode_losslessly(value: Any) -> Any:
    kind = dict if isinstance(value, Signature) else type(value)
    if kind is list:
        return [_encode_losslessly(each) for each in value]
    if kind is dict and all(type(key) is str for key in value) and "__type__" not in value:
        return {key: _encode_losslessly(each) for key, each in value.items()}
    if kind in _CONTAINERS:
        items = [_encode_losslessly(each) for each in (map(list, value.items()) if kind is dict else value)]
        # Sets are sorted: their order differs between processes, and every beat must store the same definition.
        return {
            "__type__": _CONTAINERS[kind],
            "__value__": sorted(items, key=repr) if "set" in kind.__name__ else items,
        }
    text = dumps(value)
    if type(read := loads(text)) is not kind or repr(read) != repr(value):
        raise TypeError(f"a value of type {kind.__name__} would not arrive as it is")
    return json.loads(text)
