"""Restores the secrets that an export left out. Whoever applies a file may name any executor and server."""

from collections.abc import Mapping
from typing import Any

from steadybeat.executors.jobs import redaction
from steadybeat.executors.jobs.export import WITHHELD
from steadybeat.executors.jobs.restoring.restorer import Restorer
from steadybeat.executors.jobs.restoring.values import leaves
from steadybeat.executors.jobs.workflows.secrecy import Graph, shown_settings


def is_withheld(data: Any) -> bool:
    return any(redaction.unrestored_fields(data, None, WITHHELD))


def restore_export(data: dict[str, Any], stored_settings: Mapping[str, Any], stored_graph: Graph) -> dict[str, str]:
    """Puts the stored secrets into the job and its steps. Returns why each of the others is missing, by its path."""
    restorer = Restorer(WITHHELD, guards_servers=False)

    def restore(key: str, shown: Any, stored: Any) -> None:
        if is_withheld(data.get(key)):
            data[key] = restorer.restored(data[key], _as_exported(data[key], shown, stored), stored, (key,))

    if "steps" in data:
        shown = shown_settings(stored_graph, stored_settings, WITHHELD)
    else:
        shown = redaction.without_secrets(str(data.get("executor")), stored_settings, WITHHELD)
    restore("settings", shown, stored_settings)
    shown = {
        name: {"settings": redaction.without_secrets(step.executor, step.settings, WITHHELD)}
        for name, step in stored_graph.items()
    }
    restore("steps", shown, {name: {"settings": step.settings} for name, step in stored_graph.items()})
    return restorer.refused


def _as_exported(value: Any, shown: Any, stored: Any) -> Any:
    """An export made without the executor loaded has left out every value, not only the secret ones."""
    if isinstance(value, dict) and isinstance(stored, dict):
        return {key: _as_exported(value.get(key), shown[key], item) for key, item in stored.items()}
    if not is_withheld(value) or stored is None:
        return shown
    given = dict(leaves(value))
    kept = dict(leaves(stored))
    is_unedited = given.keys() == kept.keys() and all(given[at] in (WITHHELD, kept[at]) for at in given)
    return value if is_unedited else shown
