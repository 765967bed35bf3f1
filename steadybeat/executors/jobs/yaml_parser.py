"""Parses YAML into dicts, lists and strings, with limits on size and depth. Unquoted scalars are left untyped."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import yaml

from steadybeat.executors.secrets import MASK
from steadybeat.schedules import zone_named_in

DEPTH_LIMIT = 50
_TOO_DEEP = f"nested more than {DEPTH_LIMIT} levels deep"
# A value's weight is its length plus this overhead, since many small values cost as much as one long one.
_VALUE_WEIGHT = 16
_JOB_WEIGHT_LIMIT = 16_000_000
_ALIAS_ALLOWANCE = 8_000_000
_ALIAS_FACTOR = 100
_ALIAS_WEIGHT_LIMIT = 400_000_000

_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_TAG}str")
_OPEN_TAGS = frozenset(_TAG + name for name in ("int", "float", "bool", "null", "timestamp", "map", "seq"))
_PASTED_SPACE = re.compile("(^ *-?|:)\N{NO-BREAK SPACE}")
_SURROGATE_PAIR = re.compile(rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")
_HASHED = re.compile(r" +(#[^\s#].*)")
_LAST_MASK = re.compile(rb"(?<!\*)%s(?=[ \t]*(?:[,\]}\r\n]|$)| +#)" % re.escape(MASK.encode()))
_MASK_STAND_IN = "\ue000" * len(MASK)  # Of Unicode's private characters, which mean nothing to YAML.
_UNQUOTED_SCHEDULE = re.compile(r"\bschedule:\s+([*@].*?)\s*(?:\s#|, +\w+:|}|$)")


class Bare(str):
    """An unquoted scalar. Whether `no` or `007` is text depends on the field that it is for."""

    __slots__ = ()


class YamlError(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class RepeatedKey(NamedTuple):
    path: tuple[str | int, ...]
    line: int


@dataclass
class Document:
    value: Any = None
    repeated_keys: list[RepeatedKey] = field(default_factory=list)
    item_lines: dict[int, int] = field(default_factory=dict)
    """The line of each item of `jobs`, by its index."""


def read_documents(content: bytes, *, from_form: bool = False) -> list[Document]:
    """Raises YamlError. An alias gives the same object as its anchor, so treat the values as read-only.

    With `from_form`, `#ops` is text where it stands in place of a value. To YAML it is a comment.
    The mask of a secret is text too, though to YAML it is a broken alias.
    """
    content = _with_pairs_joined(content)
    if from_form:
        content = _LAST_MASK.sub(_MASK_STAND_IN.encode(), content)
    try:
        return list(_Builder(content, from_form).build(yaml.parse(content, Loader=yaml.CSafeLoader)))
    except yaml.MarkedYAMLError as error:
        raise _explained(error, content) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise YamlError(line, f"{error.reason}; save the file as UTF-8 text") from None


def _with_pairs_joined(content: bytes) -> bytes:
    """JSON escapes an emoji or a rare ideograph as two surrogates, which YAML refuses."""
    if not _SURROGATE_PAIR.search(content):
        return content
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return content

    def joined(found: re.Match[bytes]) -> bytes:
        return b"\\U%08x" % ord(json.loads(b'"%s"' % found[0])) if found[1] else found[0]

    return re.sub(rb"\\\\|(%s)" % _SURROGATE_PAIR.pattern, joined, content)


class _Node(NamedTuple):
    value: Any
    weight: int
    height: int


@dataclass(slots=True)
class _Collection:
    value: Any
    anchor: str | None
    weight: int = _VALUE_WEIGHT
    height: int = 1
    key: str | None = None
    merged: list[dict[str, Any]] | None = None


class _Builder:
    def __init__(self, content: bytes, from_form: bool) -> None:
        self._content = content
        self._from_form = from_form
        self._alias_budget = min(_ALIAS_ALLOWANCE + _ALIAS_FACTOR * len(content), _ALIAS_WEIGHT_LIMIT)
        self._anchors: dict[str, _Node] = {}
        self._open: list[_Collection] = []
        self._document = Document()
        self._line = 1

    def build(self, events: Iterator[Any]) -> Iterator[Document]:
        for event in events:
            self._line = event.start_mark.line + 1
            if len(self._open) == 2 and self._open[0].key == "jobs":
                self._document.item_lines[len(self._open[1].value)] = self._line
            if isinstance(event, yaml.ScalarEvent):
                self._check_tag(event.tag)
                is_bare = event.tag in _OPEN_TAGS or not (event.style or event.tag)
                text = Bare(event.value) if is_bare else event.value
                if is_bare and not text and self._open:
                    text = self._commented_out(event.end_mark) or text
                if self._from_form and _MASK_STAND_IN in text:
                    text = text.replace(_MASK_STAND_IN, MASK)
                self._add(_Node(text, _VALUE_WEIGHT + len(text), 0), event.anchor)
            elif isinstance(event, yaml.CollectionStartEvent):
                self._check_tag(event.tag)
                self._check_depth(1)
                self._open.append(_Collection({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor))
            elif isinstance(event, yaml.CollectionEndEvent):
                self._close(self._open.pop())
            elif isinstance(event, yaml.AliasEvent):
                self._add(self._aliased(str(event.anchor)), None)
            elif isinstance(event, yaml.DocumentEndEvent):
                yield self._document
                self._document = Document()

    @cached_property
    def _lines(self) -> list[str]:
        return re.split("\r\n|[\r\n\x85\u2028\u2029]", self._content.decode("utf-8-sig", "replace"))

    def _commented_out(self, mark: Any) -> str:
        """The text of an empty value that is followed by what looks like a channel or a colour."""
        if not (self._from_form or isinstance(self._open[-1].value, list)):
            return ""
        found = _HASHED.match("".join(self._lines[mark.line : mark.line + 1]), mark.column)
        if found and not self._from_form:
            raise YamlError(self._line, "this item is empty, since # starts a comment; put it in quotes, or remove it")
        return found[1].rstrip() if found else ""

    def _close(self, ended: _Collection) -> None:
        if ended.merged:
            self._merge(ended.value, ended.merged)
        self._add(_Node(ended.value, ended.weight, ended.height), ended.anchor)

    def _merge(self, mapping: dict[str, Any], sources: list[dict[str, Any]]) -> None:
        has_own_zone = "timezone" in mapping
        for defaults in sources:
            for key, value in defaults.items():
                mapping.setdefault(key, value)
        # A zone that jobs share is only a default, so one in a job's schedule replaces it.
        is_job = len(self._open) == 2 and self._open[0].key == "jobs"
        if is_job and not has_own_zone and zone_named_in(mapping.get("schedule")):
            mapping.pop("timezone", None)

    def _aliased(self, anchor: str) -> _Node:
        if not (node := self._anchors.get(anchor)):
            raise YamlError(self._line, "this alias has no anchor that ends above it; quote text that starts with *")
        self._check_depth(node.height)
        self._alias_budget -= node.weight
        if self._alias_budget < 0:
            raise YamlError(self._line, "aliases expand to far more than the file holds; use fewer or smaller ones")
        return node

    def _add(self, node: _Node, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = node
        if not self._open:
            self._document.value = node.value
            return
        parent = self._open[-1]
        parent.weight += node.weight
        if node.height >= parent.height:
            parent.height = node.height + 1
        if parent.weight > _JOB_WEIGHT_LIMIT and len(self._open) > 2:
            raise YamlError(self._line, "this is far too much for one job, whose settings may hold 64 KB")
        if isinstance(parent.value, list):
            parent.value.append(node.value)
        elif parent.key is None:
            self._start_entry(parent, node.value)
        else:
            self._end_entry(parent, parent.key, node.value)

    def _start_entry(self, mapping: _Collection, key: Any) -> None:
        if not isinstance(key, str):
            raise YamlError(self._line, "a key must be text; quote a value that starts with { or [")
        mapping.key = key
        if key in mapping.value:
            path = tuple(len(outer.value) if outer.key is None else str(outer.key) for outer in self._open)
            self._document.repeated_keys.append(RepeatedKey(path, self._line))

    def _end_entry(self, mapping: _Collection, key: str, value: Any) -> None:
        mapping.key = None
        if key != "<<" or not isinstance(key, Bare):
            mapping.value[str(key)] = value
            return
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(source, dict) for source in sources):
            raise YamlError(self._line, '"<<" merges mappings only')
        mapping.merged = mapping.merged or []
        mapping.merged += sources

    def _check_tag(self, tag: str | None) -> None:
        if tag and tag not in _OPEN_TAGS and tag not in _TEXT_TAGS:
            raise YamlError(self._line, "YAML tags are not supported; quote text that starts with !")

    def _check_depth(self, added: int) -> None:
        if len(self._open) + added > DEPTH_LIMIT:
            raise YamlError(self._line, _TOO_DEEP)


def _explained(error: yaml.MarkedYAMLError, content: bytes) -> YamlError:
    """Add advice for common mistakes. Only a schedule is ever quoted, since any other line may hold a secret."""
    index = error.problem_mark.line if error.problem_mark else 0
    lines = content.decode("utf-8-sig", "replace").split("\n", index + 1)
    text = lines[index][:2000] if index < len(lines) else ""
    message = f"not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != index:
        message += f" {error.context} from line {error.context_mark.line + 1}"
    # The parser may report the error one line after its cause.
    pasted = [at for at in range(max(index - 1, 0), index + 1) if _PASTED_SPACE.search("".join(lines[at : at + 1]))]
    if "nesting depth" in message:  # libyaml looks ahead, and can reach its own limit first.
        message = _TOO_DEEP
    elif re.match(r"[ -]*\t", text):
        message = "YAML does not allow tabs here; indent with spaces"
    elif pasted:
        index = pasted[0]
        message = "a no-break space, as in text copied from a page, must be a plain space here"
    elif text.startswith("```"):
        message = "remove the Markdown fence (```) around the YAML"
    elif schedule := _UNQUOTED_SCHEDULE.search(text):
        message = f'YAML needs quotes around text that starts with {schedule[1][0]}; write schedule: "{schedule[1]}"'
    elif re.search(r": +[*@`%]|\$\{|: .*: ", text):
        message += "; put the value in quotes"
    else:
        message += "; check the indentation, quotes and brackets"
    return YamlError(index + 1, message)
