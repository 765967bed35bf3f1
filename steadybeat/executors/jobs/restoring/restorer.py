"""Replaces each placeholder with the secret that it stands for, or says why that secret must be given again."""

from collections.abc import Callable, Hashable
from typing import Any

from steadybeat.executors.jobs import redaction
from steadybeat.executors.jobs.problems import InvalidJobError, field_problem
from steadybeat.executors.jobs.restoring import items, servers
from steadybeat.executors.jobs.restoring.values import Path, dotted, leaves
from steadybeat.executors.secrets import MASK

NOT_STORED = "has no stored value to keep"
OTHER_EXECUTOR = "is not kept, since the secret would go to another executor"
UNKNOWN_ITEM = "is not kept, since it cannot be told which of the stored items this is"
_EDITED = "is not kept, since the text around it has changed"


def restore_secrets(
    executor: str, submitted: dict[str, Any], stored: dict[str, Any], *, is_new_executor: bool = False
) -> dict[str, Any]:
    """Settings from the console or API, with the stored value in place of each mask. Raises InvalidJobError."""
    restorer = Restorer(MASK)
    # A new executor might display what the old one keeps secret.
    refusal = OTHER_EXECUTOR if is_new_executor else ""
    settings = restorer.for_executor(executor, submitted, stored, ("settings",), refusal)
    restorer.raise_problems()
    return dict(settings)


def new_server(path: Path) -> str:
    return f"is not kept, since {dotted(path)} names a new server, to which the secret could be sent"


class Restorer:
    def __init__(self, placeholder: str, *, guards_servers: bool = True) -> None:
        self.refused: dict[str, str] = {}
        """Why each placeholder that is left was not replaced, by its path."""
        self._placeholder = placeholder
        self._guards_servers = guards_servers
        self._executor = ""
        self._root: Path = ()

    def raise_problems(self) -> None:
        if self.refused:
            raise InvalidJobError(
                field_problem("", field, f"{self._placeholder} {why}; enter the secret again")
                for field, why in self.refused.items()
            )

    def for_executor(self, executor: str, value: Any, stored: Any, path: Path, refusal: str = "") -> Any:
        def hide(settings: Any) -> Any:
            return redaction.without_secrets(executor, settings, self._placeholder)

        return self.hidden_by(hide, value, stored, path, refusal, executor=executor)

    def hidden_by(
        self, hide: Callable[[Any], Any], value: Any, stored: Any, path: Path, refusal: str, *, executor: str = ""
    ) -> Any:
        """For the settings at `path`. With a `refusal`, nothing is restored, for that reason."""
        self._executor = executor
        self._root = path
        result = self.restored(value, hide(stored), stored, path, refusal)
        # In a tuple, a placeholder can be moved to a position that is not secret.
        given = dict(leaves(value, path))
        shown = dict(leaves(hide(result), path))
        for at, leaf in leaves(result, path):
            if leaf != given.get(at) and leaf == shown.get(at):
                self.refused[dotted(at)] = "is not kept, since the secret would be shown in this place"
        return result

    def restored(self, value: Any, shown: Any, stored: Any, path: Path, refusal: str = "") -> Any:
        if not any(self._placeholder in leaf for _, leaf in leaves(value) if isinstance(leaf, str)):
            return value
        if isinstance(value, str):
            return self._text(value, shown, stored, path, refusal)
        if not isinstance(stored, type(value)):
            stored = type(value)()
            shown = stored
        origins = self._origins(value, shown)
        exposures = {} if refusal else self._exposures(value, shown, stored, path)
        result = {}
        for step, item in redaction.children(value).items():
            why = refusal or next((why for group, why in exposures.items() if group != _group(step, item)), "")
            if (origin := origins.get(step)) is not None:
                result[step] = self.restored(item, shown[origin], stored[origin], (*path, step), why)
            else:
                is_unclear = stored and (isinstance(value, list) or step in stored)
                why = UNKNOWN_ITEM if is_unclear else refusal if not stored else ""
                result[step] = self.restored(item, None, None, (*path, step), why)
        return result if isinstance(value, dict) else list(result.values())

    def _text(self, text: str, shown: Any, stored: Any, path: Path, refusal: str) -> Any:
        if text == shown and (text == stored or not refusal):
            return stored
        was_hidden = isinstance(shown, str) and shown != stored
        if was_hidden or any(redaction.unrestored_fields(text, None, self._placeholder)):
            self.refused[dotted(path)] = _EDITED if was_hidden and text != shown else refusal or NOT_STORED
        return text

    def _origins(self, value: Any, shown: Any) -> dict[Any, Any]:
        """The key or position that each part of the value has in what is stored."""
        if isinstance(value, list):
            return items.positions(value, shown, self._placeholder)
        return {key: key for key in shown.keys() - items.displaced(value, shown, self._placeholder)}

    def _exposures(self, value: Any, shown: Any, stored: Any, path: Path) -> dict[Hashable, str]:
        """For each group of the value's parts that names a new server, why the other parts lose their secrets."""
        if not self._guards_servers:
            return {}
        within = path[len(self._root) :]
        new = servers.Known(self._executor, [stored, shown], within).new_in(value)
        return {_group(step := at[len(within)], value[step]): new_server((*self._root, *at)) for at in reversed(new)}


def _group(step: str | int, item: Any) -> Hashable:
    """Mappings with the same keys, such as accounts, each have a server of their own, unless one is a proxy."""
    return frozenset(item) if isinstance(item, dict) and "proxy" not in str(step).lower() else step
