"""Stores an entry's arguments as JSON from which the task's serializer makes the message that it made before."""

import json
from typing import Any

from celery import Signature
from celery.beat import BeatLazyFunc
from kombu import serialization
from kombu.exceptions import KombuError
from kombu.utils.json import dumps, loads, register_type

_CONTAINERS = {kind: f"steadybeat.{kind.__name__}" for kind in (tuple, set, frozenset, dict)}

# Only for reading: each is registered for a class that nothing is an instance of, so the host's messages do not change.
for _kind, _marker in _CONTAINERS.items():
    register_type(type(_marker, (), {}), _marker, list, _kind)  # type: ignore[arg-type]


def serializer_of(app: Any, entry: Any) -> str:
    of_task = getattr(app.tasks.get(entry["task"]), "serializer", None)
    return str((entry.get("options") or {}).get("serializer") or of_task or app.conf.task_serializer)


def stored(key: str, value: Any, serializer: str = "json") -> Any:
    """`value` is a list or a dict. Raises ValueError if the task would get something else."""
    if any(isinstance(each, BeatLazyFunc) for each in (value.values() if isinstance(value, dict) else value)):
        raise ValueError(f"{key}: a BeatLazyFunc cannot be stored; compute the value in the task")
    try:
        if serializer == "json":
            return json.loads(dumps(value))
        sent = serialization.dumps(value, serializer)
        try:
            return _exactly(value)
        except TypeError:
            if serialization.dumps(loads(text := dumps(value)), serializer) != sent:
                raise
            return json.loads(text)
    except (TypeError, RecursionError) as error:
        raise ValueError(f"{key} cannot be stored as JSON: {error}; pass plain values") from None
    except KombuError as error:
        raise ValueError(f'{key} cannot be sent with the serializer "{serializer}": {error}') from None


def _exactly(value: Any) -> Any:
    kind = dict if isinstance(value, Signature) else type(value)
    if kind is list:
        return [_exactly(each) for each in value]
    if kind is dict and all(type(key) is str for key in value) and "__type__" not in value:
        return {key: _exactly(each) for key, each in value.items()}
    if kind in _CONTAINERS:
        items = [_exactly(each) for each in (map(list, value.items()) if kind is dict else value)]
        # Every beat must come to the same definition, and the order of a set differs between processes.
        return {
            "__type__": _CONTAINERS[kind],
            "__value__": sorted(items, key=repr) if "set" in kind.__name__ else items,
        }
    text = dumps(value)
    if type(read := loads(text)) is not kind or repr(read) != repr(value):
        raise TypeError(f"a value of type {kind.__name__} would not arrive as it is")
    return json.loads(text)
