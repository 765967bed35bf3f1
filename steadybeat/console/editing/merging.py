"""Merges a form that was filled in for an older version of a job with what has been saved since."""

import json
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from django.utils.translation import gettext as _

from steadybeat.console.editing.fields import Field
from steadybeat.executors.secrets import MASK
from steadybeat.ledger.models import Change, Job

_CALL = ("settings", "steps")


def first_texts(given: Mapping[str, Any]) -> dict[str, str]:
    """What the form's fields held when it was opened."""
    try:
        return {name: str(text) for name, text in json.loads(given.get("originals", "")).items()}
    except (AttributeError, ValueError):
        return {}


def is_of_call(name: str) -> bool:
    """Whether the field belongs to the chosen executor."""
    return name.partition(".")[0] in _CALL


class Merge:
    def __init__(self, job: Job, given: Mapping[str, Any]) -> None:
        self._job = job
        self._given = given
        self._before = first_texts(given)
        self._edits = _edits_since(job, str(given.get("version", "")))

    def follows_their_executor(self, executor: str, texts: Mapping[str, str]) -> bool:
        """Whether only the other edit changed the executor, and nothing typed would be lost with the old one."""
        typed = (name for name, text in self._before.items() if is_of_call(name) and texts.get(name, text) != text)
        return self._job.executor != executor == self._before.get("executor") and not any(typed)

    def apply(self, fields: Iterable[Field], texts: dict[str, str], saved: Mapping[str, str]) -> dict[str, list[str]]:
        """Puts the saved text into each field that was left alone. Returns the clashes, by field."""
        executor = texts.get("executor", self._job.executor)
        is_other_call = executor != self._job.executor
        clashes = {}
        for field in fields:
            name = field.name
            theirs = saved[name]
            if is_other_call and (name == "executor" or is_of_call(name)):
                continue  # What is saved belongs to another executor.
            is_new_field = is_of_call(name) and executor != self._before.get("executor", executor)
            before = field.default if is_new_field else self._before.get(name)
            if texts[name] == before or name not in self._given:
                texts[name] = theirs
            elif texts[name] != theirs and (theirs != before or self._was_edited(field)):
                clashes[name] = [_clash(field, before, theirs)]
        if is_other_call and (clash := self._clash_of_executors()):
            clashes["executor"] = [clash]
        return clashes

    def _was_edited(self, field: Field) -> bool:
        """The texts do not show that a secret was replaced, or that a value was changed and changed back."""
        for edit in self._edits:
            old, new = ({key: pair[side] for key, pair in edit.items()} for side in (0, 1))
            is_named = any(f"{key}.".startswith(f"{field.name}.") for key in edit)
            if is_named or field.value_in(old) != field.value_in(new):
                return True
        return False

    def _clash_of_executors(self) -> str:
        if self._job.executor != self._before.get("executor"):
            message = _("Meanwhile this was saved as: %s. Saving replaces it and its settings with those below.")
            return message % self._job.executor
        if names := sorted({key for edit in self._edits for key in edit if is_of_call(key)}):
            message = _("Meanwhile someone else changed %(names)s for “%(executor)s”. Saving discards that.")
            return message % {"names": ", ".join(names), "executor": self._job.executor}
        return ""


def _clash(field: Field, before: str | None, theirs: str) -> str:
    if theirs == MASK:
        return _("Meanwhile someone else saved another secret here. Saving replaces it with what you typed.")
    if theirs == before and MASK in theirs:
        return _("Meanwhile someone else replaced a secret in this. Where you left the stars, theirs is kept.")
    shown = theirs if field.kind != "choice" else dict(field.choices).get(theirs) or theirs
    return _("Meanwhile this was saved as: %s") % (shown or (_("empty") if field.default else _("default")))


def _edits_since(job: Job, version: str) -> list[dict[str, Any]]:
    """The old and new values of each later version, by key."""
    count = job.version - int(version) if version.isdecimal() and len(version) < 12 else 0
    details = Change.objects.filter(job_id=job.pk).order_by("-id").values_list("detail", flat=True)[:1000]
    return list(islice(filter(None, (detail.get("differences") for detail in details)), max(count, 0)))
