"""One input of the editor: how a value of a job's definition becomes text, and back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from django.utils.translation import gettext as _

from steadybeat.executors.jobs.export import as_yaml
from steadybeat.executors.jobs.fields import listed
from steadybeat.executors.jobs.schema import Shape, long_form, shape_of
from steadybeat.executors.jobs.validation import plain_lists
from steadybeat.executors.jobs.yaml_parser import Bare, YamlError, read_documents
from steadybeat.executors.secrets import MASK

Kind = Literal["word", "words", "text", "secret", "choice", "data"]
_ONE_LINE = 60


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    label: str
    hint: str = ""
    placeholder: str = ""
    kind: Kind = "word"
    choices: tuple[tuple[str, str], ...] = ()
    is_wide: bool = False
    shape: Shape | None = None
    """Only for an executor's setting. The job model parses the other fields from text itself."""
    default: str = ""
    """Only for a text that may be empty. The input holds this while the job sets nothing, so empty means empty."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def choices_with(self, text: str) -> list[tuple[str, str]]:
        """Adds the current value if it is not a choice, or the browser would silently submit the first choice."""
        return [*self.choices, *([] if text in dict(self.choices) else [(text, text)])]

    def value_in(self, data: Any) -> Any:
        for step in self.path:
            data = data.get(step) if isinstance(data, dict) else None
        return data

    def set_in(self, data: dict[str, Any], value: Any) -> None:
        """None removes the key."""
        for step in self.path[:-1]:
            data[step] = data.get(step) or {}
            data = data[step]
        if value is None:
            data.pop(self.path[-1], None)
        else:
            data[self.path[-1]] = value

    def text_of(self, value: Any) -> str:
        if value is None:
            return self.default
        if self.kind == "words":
            return ", ".join(map(str, value))
        if isinstance(value, str) and self.kind != "data":
            return plain_lines(value)
        text = json.dumps(value, ensure_ascii=False)
        return text if len(text) <= _ONE_LINE else json.dumps(value, ensure_ascii=False, indent=2)

    def submitted(self, given: Mapping[str, Any], original: str = "") -> str:
        text = plain_lines(given.get(self.name, original))
        if self.kind != "secret" or "\n" not in text or "\n" in text.strip():
            return text
        # Without scripts, Enter puts a line break that nobody can see beside the secret, or in its place.
        return text.strip("\n") if text.strip() else original

    def value_of(self, text: str) -> Any:
        """None means the default. Raises ValueError."""
        if self.default and text == self.default:
            return None
        if not text.strip():
            return text.strip("\n") if self.default else None
        if self.kind == "data":
            shape = self.shape or shape_of(None)
            return shape.typed((shape.is_list and plain_lists.items_in(text, shape)) or _read_yaml(text))
        if self.kind == "secret" and MASK in text and text != MASK:
            raise ValueError(_("this still holds the stars that stand for the stored secret; clear it and type again"))
        if self.kind == "secret" or (self.kind == "text" and "\n" in text.strip()):
            return text
        if self.kind == "text":
            return text.strip("\n")
        return self.shape.typed(Bare(text.strip())) if self.shape else text.strip()


class LocksField(Field):
    """Such as `mail, bank: 5`. As in YAML, a colon without a space after it is part of the name."""

    def text_of(self, value: Any) -> str:
        sizes = long_form("locks", value)
        return ", ".join(name if size == 1 else f"{name}: {size}" for name, size in sizes.items())

    def value_of(self, text: str) -> Any:
        locks = (each.rpartition(": ") for each in listed(text))
        return dict((name, size) if colon else (size, "1") for name, colon, size in locks) or None


class YamlField(Field):
    """As in a job file. Its unquoted values get their types later, from the executors that the steps name."""

    def text_of(self, value: Any) -> str:
        return as_yaml(value) if value else ""

    def value_of(self, text: str) -> Any:
        return _read_yaml(text)


def yes_or_no(default: bool | None) -> tuple[tuple[str, str], ...]:
    answers = {True: _("Yes"), False: _("No")}
    unset = "" if default is None else _("Default (%s)") % answers[default]
    return ("", unset), ("true", answers[True]), ("false", answers[False])


def plain_lines(text: str) -> str:
    """Browsers send every line break as CR LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_yaml(text: str) -> Any:
    try:
        documents = read_documents(text.encode(), from_form=True)
    except YamlError as error:
        raise ValueError(_("line %(line)d: %(fault)s") % {"line": error.line, "fault": error}) from None
    if len(documents) > 1:
        raise ValueError(_("write one document, without “---”"))
    if documents and (repeated := documents[0].repeated_keys):
        raise ValueError(_("line %(line)d repeats a key") % {"line": repeated[0].line})
    return documents[0].value if documents else None
