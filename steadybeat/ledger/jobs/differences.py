"""What an edit changes in a job's definition, and how the audit trail keeps that: without secrets, and bounded."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from steadybeat.executors.jobs import task_arguments
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.secrets import MASK, REFERENCE
from steadybeat.ledger.models import Job
from steadybeat.ledger.models.job import DEFINITION_COLUMNS, policy_json

VALUE_LENGTH = 250
FIELDS_KEPT = 50
_LEAD = 60
"""How much of two long values is kept before the place where they begin to differ."""
_FOR_VIEWERS = "for_viewers"
_ABSENT = object()

Path = tuple[str, ...]


class Differences(dict[str, tuple[Any, Any]]):
    """The old and the new value by each field's dotted path, with secrets masked. None stands for the default."""

    def __init__(self) -> None:
        super().__init__()
        self.for_viewers: dict[str, tuple[Any, Any]] = {}
        """Those that hold a plain task's positional arguments, with these masked too."""
        self.of_settings: set[str] = set()
        """The fields that are settings, or whole steps."""


def of_job(job: Job, spec: JobSpec) -> Differences:
    """What saving the spec would change."""
    if job.policy_json == policy_json(spec) and all(
        getattr(job, name) == getattr(spec, name) for name in DEFINITION_COLUMNS
    ):
        return Differences()
    found = between(job.spec, spec)
    if job.policy_error:
        found["policy"] = ("(unreadable)", "(replaced)")
    for name, step in spec.steps.items():
        before = job.policy.steps.get(name)
        if before and before.executor == step.executor and before.intake != step.intake:  # Its code has changed.
            found[f"steps.{name} takes"] = (before.intake.describe(), step.intake.describe())
    return found


def between(old: JobSpec, new: JobSpec) -> Differences:
    """Each side is masked as its job's page would mask it, so wholly if this process lacks its executor."""
    found = Differences()
    stored = [old.as_data(), new.as_data()]
    paths = list(_paths_in_definition(*stored))
    shown = [old.as_shown(), new.as_shown()] if any(map(_holds_settings, paths)) else stored
    without_arguments = [task_arguments.hidden_in_definition(data) for data in shown]
    for path in paths:
        field = ".".join(path)
        found[field] = _pair_at(path, shown)
        if _holds_settings(path):
            found.of_settings.add(field)
            if (for_viewers := _pair_at(path, without_arguments)) != found[field]:
                found.for_viewers[field] = for_viewers
    return found


def is_empty_by_default(field: str) -> bool:
    """Whether None, among this field's differences, is better called empty than the default."""
    is_of_step = field.startswith("steps.") and ".settings." not in field
    return (field.rpartition(".")[2] if is_of_step else field) in ("description", "team", "tags")


def as_detail(found: Differences) -> dict[str, Any]:
    """For an audit record. Settings come last, so that many of them cannot crowd out a change of the schedule."""
    fields = sorted(found, key=lambda field: field in found.of_settings)
    kept = fields[:FIELDS_KEPT]
    detail: dict[str, Any] = {"differences": {field[:VALUE_LENGTH]: _bounded(*found[field]) for field in kept}}
    if hidden := [field for field in kept if field in found.for_viewers]:
        detail[_FOR_VIEWERS] = {field[:VALUE_LENGTH]: _bounded(*found.for_viewers[field]) for field in hidden}
    if len(fields) > len(kept):
        detail["more"] = len(fields) - len(kept)
    return detail


def shown_detail(detail: Mapping[str, Any], *, with_arguments: bool) -> dict[str, Any]:
    """Any audit record's detail. Without `with_arguments`, a plain task's positional arguments are masked."""
    shown = dict(detail)
    if (for_viewers := shown.pop(_FOR_VIEWERS, None)) and not with_arguments:
        shown["differences"] = shown["differences"] | for_viewers
    return shown


def _paths_in_definition(old: dict[str, Any], new: dict[str, Any]) -> Iterator[Path]:
    """Of a job or a step."""
    yield from ((key,) for key in old | new if key not in ("settings", "steps") and old.get(key) != new.get(key))
    yield from _paths_in_settings(("settings",), old.get("settings", {}), new.get("settings", {}))
    before = old.get("steps", {})
    after = new.get("steps", {})
    for name in before | after:
        within = _paths_in_definition(before[name], after[name]) if name in before and name in after else [()]
        yield from (("steps", name, *path) for path in within)


def _paths_in_settings(path: Path, old: Any, new: Any) -> Iterator[Path]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _paths_in_settings((*path, key), old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif old != new:
        yield path


def _holds_settings(path: Path) -> bool:
    return path[0] == "settings" or (path[0] == "steps" and path[2:3] in ((), ("settings",)))


def _pair_at(path: Path, sides: list[dict[str, Any]]) -> tuple[Any, Any]:
    old, new = (_value_at(path, data) for data in sides)
    # A value that is replaced by a secret may have been one, although nothing declared it so.
    if old is not None and _is_secret(new) and not _is_secret(old):
        return MASK, new
    return old, new


def _value_at(path: Path, value: Any) -> Any:
    for key in path:
        if not isinstance(value, dict):  # It is absent, or masked as a whole.
            break
        value = value.get(key)
    return value


def _is_secret(shown: Any) -> bool:
    return isinstance(shown, str) and (shown == MASK or bool(REFERENCE.search(shown)))


def _bounded(old: Any, new: Any) -> tuple[Any, Any]:
    """A long value becomes a text: the stretch of it in which the two begin to differ."""
    texts = [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in (old, new)]
    if max(map(len, texts)) <= VALUE_LENGTH:
        return old, new
    differing = (at for at, (one, other) in enumerate(zip(*texts, strict=False)) if one != other)
    start = max(next(differing, min(map(len, texts))) - _LEAD, 0)
    return _stretch(old, texts[0], start), _stretch(new, texts[1], start)


def _stretch(value: Any, text: str, start: int) -> Any:
    end = start + VALUE_LENGTH
    has_more = len(text) > end
    return f"{'…' * bool(start)}{text[start:end]}{'…' * has_more}" if start or has_more else value
