"""Restores the secrets of an edited workflow. Each is kept only if it reaches no other executor or server."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from steadybeat.executors.jobs import redaction, steps
from steadybeat.executors.jobs.restoring import items, servers
from steadybeat.executors.jobs.restoring.restorer import OTHER_EXECUTOR, UNKNOWN_ITEM, Restorer, new_server
from steadybeat.executors.jobs.restoring.values import leaves
from steadybeat.executors.jobs.steps import StepSpec
from steadybeat.executors.jobs.workflows import intake
from steadybeat.executors.jobs.workflows.secrecy import Graph, shown_settings
from steadybeat.executors.secrets import MASK

_Settings = Mapping[str, Any]


def restore_workflow(data: Mapping[str, Any], stored_graph: Graph, stored_settings: _Settings) -> dict[str, Any]:
    """A workflow from the console or API, with the stored value in place of each mask. Raises InvalidJobError."""
    data = dict(data)
    graph = intake.as_written(data.get("steps"))
    settings = data["settings"] if isinstance(data.get("settings"), dict) else {}
    edit = _Edit(graph, settings, stored_graph, stored_settings)
    restorer = Restorer(MASK)
    hide = partial(shown_settings, stored_graph)
    for name, value in settings.items():
        stored = {name: stored_settings[name]} if name in stored_settings else {}
        refusal = edit.refusal_of_setting(name) if stored else ""
        data["settings"] = data["settings"] | restorer.hidden_by(hide, {name: value}, stored, ("settings",), refusal)
    for name, step in graph.items():
        own = stored_graph[name].settings if name in stored_graph else {}
        path = ("steps", name, "settings")
        if found := restorer.for_executor(step.executor, step.settings, own, path, edit.refusal_of_step(name)):
            data["steps"] = {**data["steps"], name: {**data["steps"][name], "settings": found}}
    restorer.raise_problems()
    return data


class _Edit:
    def __init__(self, graph: Graph, settings: _Settings, stored_graph: Graph, stored_settings: _Settings) -> None:
        self._graph = graph
        self._settings = settings
        self._stored_graph = stored_graph
        self._stored_settings = stored_settings
        self._shown_settings = shown_settings(stored_graph, stored_settings)
        self._displaced_settings = items.displaced(settings, self._shown_settings, MASK)
        self._displaced_steps = items.displaced(
            {name: step.settings for name, step in graph.items()},
            {name: redaction.mask_secrets(step.executor, step.settings) for name, step in stored_graph.items()},
            MASK,
        )

    def refusal_of_setting(self, setting: str) -> str:
        if setting in self._displaced_settings:
            return UNKNOWN_ITEM
        if self._shown_settings[setting] == self._stored_settings[setting]:
            return ""
        known = self._servers_of(
            [step for step in self._stored_graph.values() if steps.settings_taken(step, [setting])]
        )
        others = {name: value for name, value in self._settings.items() if name != setting}
        takers = (name for name, step in self._graph.items() if steps.settings_taken(step, [setting]))
        return next(filter(None, (self._refusal(name, others, known) for name in takers)), "")

    def refusal_of_step(self, name: str) -> str:
        if name in self._displaced_steps:
            return UNKNOWN_ITEM
        before = self._stored_graph.get(name)
        return self._refusal(name, self._settings, self._servers_of([before]), skips_own=True) if before else ""

    def _servers_of(self, stored_steps: list[StepSpec]) -> dict[str, servers.Known]:
        by_executor: dict[str, list[Any]] = {}
        for step in stored_steps:
            settings = steps.settings_of(step, self._stored_settings)
            by_executor.setdefault(step.executor, []).extend(
                [settings, redaction.mask_secrets(step.executor, settings)]
            )
        return {executor: servers.Known(executor, values) for executor, values in by_executor.items()}

    def _refusal(
        self, name: str, settings: _Settings, known: Mapping[str, servers.Known], *, skips_own: bool = False
    ) -> str:
        """Why the step must not get a stored secret. The restorer itself checks the servers beside a secret."""
        step = self._graph[name]
        if step.executor not in known:
            return OTHER_EXECUTOR
        own = {path for path, _ in leaves(step.settings)}
        for path in known[step.executor].new_in(steps.settings_of(step, settings)):
            if path not in own:
                return new_server(("settings", *path))
            if not skips_own:
                return new_server(("steps", name, "settings", *path))
        return ""
