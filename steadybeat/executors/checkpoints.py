"""`run.checkpoint`."""

import asyncio
import copy
import inspect
import json
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from steadybeat.executors.history import History, Saved
from steadybeat.executors.outcome import NotWholeError, whole_value
from steadybeat.executors.secrets import Masker


class CheckpointError(RuntimeError):
    """`run.checkpoint` cannot store its result, or may not begin."""


class _Run(Protocol):
    mask: Masker

    @property
    def idempotency_key(self) -> str: ...

    def note(self, message: object) -> None: ...


class Checkpoint:
    def __init__(self, run: _Run, history: History, name: str, function: Callable[[], Any]) -> None:
        if not (isinstance(name, str) and name):
            raise TypeError(f'run.checkpoint takes a name first, as in run.checkpoint("charge", charge), not {name!r}')
        if not callable(function):
            raise TypeError(
                f'the checkpoint "{name}" needs a function, not {type(function).__name__}; '
                "pass the function itself, without calling it"
            )
        self._run = run
        self._name = name
        self._function = function
        self._history = history

    def result(self) -> Any:
        """An awaitable if the function gives one, whether or not it is called this time."""
        self._history.check_can_save()
        if inspect.iscoroutinefunction(self._function):
            return self._awaited_result()
        if saved := self._find():
            # Nothing else shows that a lambda would have returned a coroutine.
            return _ready(saved.value) if saved.was_awaited else saved.value
        returned = self._function()
        return self._await_and_save(returned) if inspect.isawaitable(returned) else self._save(returned, False)

    async def _awaited_result(self) -> Any:
        saved = await asyncio.to_thread(self._find)
        return saved.value if saved else await self._await_and_save(self._function())

    async def _await_and_save(self, awaitable: Awaitable[Any]) -> Any:
        value = await awaitable
        # The effect has happened, so a cancel must not keep it from being recorded.
        return await asyncio.shield(asyncio.to_thread(self._save, value, True))

    def _find(self) -> Saved | None:
        if saved := self._history.find_checkpoint(self._run.idempotency_key, self._name):
            self._run.note(f'The checkpoint "{self._name}" has a result already, so its function was not called.')
        return copy.deepcopy(saved)

    def _save(self, returned: Any, was_awaited: bool) -> Any:
        refusal = f'the result of the checkpoint "{self._name}"'
        try:
            value = whole_value(returned)
        except NotWholeError as problem:
            raise CheckpointError(f"{refusal} {problem}") from None
        if reference := self._run.mask.reference_revealed_by(json.dumps(value, ensure_ascii=False)):
            raise CheckpointError(f"{refusal} holds the value of {reference}, and would be stored; leave that out")
        saved = self._history.save_checkpoint(self._run.idempotency_key, self._name, Saved(value, was_awaited))
        return copy.deepcopy(saved.value)


async def _ready(value: Any) -> Any:
    return value
