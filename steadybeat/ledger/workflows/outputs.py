"""Reads `run.outputs`: those of a step's ancestors, and that of the run which an `after` schedule follows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.db.models import QuerySet

from steadybeat.executors.names import is_readable
from steadybeat.executors.outcome import Status, is_cut
from steadybeat.executors.outputs import IncompleteOutputError
from steadybeat.executors.text import suggestion
from steadybeat.ledger.models import Run, Step


class StoredOutputs:
    def __init__(self, run: Run) -> None:
        self._run = run

    def names(self) -> list[str]:
        ancestors = self._ancestors() if self._run.step_id else {}
        succeeded = [name for name, status in ancestors.items() if status == Status.SUCCEEDED]
        return [*(name for name in self._followed if name not in ancestors), *succeeded]

    def read(self, names: Sequence[str]) -> dict[str, Any]:
        """For each name its output, or else the exception that asking for it raises."""
        found = {}
        if self._run.step_id:
            named = self._steps().filter(name__in=[name for name in names if is_readable(name)])
            for position, name, status, output in named.values_list("position", "name", "run__status", "run__output"):
                if self._step.has_ancestor(position):
                    found[name] = _if_whole(name, output) if status == Status.SUCCEEDED else _missing(name, status)
        return {name: found[name] if name in found else self._of_no_ancestor(name) for name in names}

    @cached_property
    def _step(self) -> Step:
        assert self._run.step_id
        return Step.objects.only("workflow_id", "position", "name", "ancestors").get(pk=self._run.step_id)

    @cached_property
    def _followed(self) -> dict[str, Any]:
        follows = self._run.follows
        if self._run.step_id:
            follows = Run.objects.values_list("follows", flat=True).get(pk=self._step.workflow_id)
        return {follows["job"]: follows["output"]} if follows else {}

    def _steps(self) -> QuerySet[Step]:
        return Step.objects.filter(workflow_id=self._step.workflow_id)

    def _ancestors(self) -> dict[str, str]:
        """The status of each, by name."""
        earlier = self._steps().filter(position__lt=self._step.position).order_by("position")
        rows = earlier.values_list("position", "name", "run__status")
        return {name: status for position, name, status in rows if self._step.has_ancestor(position)}

    def _of_no_ancestor(self, name: str) -> Any:
        if name in self._followed:
            return _if_whole(name, self._followed[name])
        if not self._run.step_id:
            what = "".join(f'follows only "{job}"' for job in self._followed) or "is no step, and follows no run"
            return KeyError(f'no output "{name}": this run {what}')
        step = self._step
        if is_readable(name) and name != step.name and self._steps().filter(name=name).exists():
            return KeyError(f'the step "{step.name}" does not come after "{name}"; add that to its after')
        hint = suggestion(name, [*self._ancestors(), *self._followed])
        return KeyError(f'no step "{name}" comes before "{step.name}"{hint}')


def _if_whole(name: str, output: Any) -> Any:
    """Another job's output may have been cut, whether the run follows that job or a step has waited for it."""
    if not is_cut(output):
        return output
    return IncompleteOutputError(f'the output of "{name}" was not stored whole; its job must return at most 256 KB')


def _missing(name: str, status: str) -> KeyError:
    return KeyError(f'the step "{name}" has no output, since its status is {status}; run.outputs.get allows for that')
