"""Tells job files apart, so that pruning one never retires the jobs of another.

A job's owner is a short name for its file, and a register says where each owner's file was last seen. Neither a base
name nor a path would do alone: two files may share the first, and one file has a new path in each CI checkout.
"""

import os
import socket
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from steadybeat.executors.jobs.fields import NAME_LIMIT
from steadybeat.executors.jobs.files import JobFile
from steadybeat.executors.jobs.problems import some_names
from steadybeat.executors.text import storable_text
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Marker, Origin

MARKER = "job-files"
EMPTY_FILES_REMEMBERED = 100


class Location(BaseModel):
    host: str
    path: str
    """Absolute, with its symbolic links: Kubernetes points those elsewhere whenever a ConfigMap changes."""
    target: str

    @classmethod
    def of(cls, path: Path) -> Self:
        # SQLite serves one machine, whatever that calls itself today.
        host = "" if database.connection().vendor == "sqlite" else socket.gethostname()
        absolute = os.path.normpath(path.absolute())
        return cls(host=host, path=storable_text(absolute), target=storable_text(os.path.realpath(path)))

    def is_surely(self, earlier: "Location") -> bool:
        # A pipe, such as /dev/stdin, has one path whatever comes through it.
        if self.host != earlier.host or not _is_file(self.target):
            return False
        return self.target == earlier.target or (self.path == earlier.path and not _is_file(earlier.target))

    def lies_beside(self, earlier: "Location") -> bool:
        """Whether the earlier file is still there on this machine, and is not this one."""
        return self.host == earlier.host and _is_file(earlier.path) and os.path.realpath(earlier.path) != self.target


class Entry(BaseModel):
    file_names: list[str]
    location: Location | None = None
    """Known only if all of the owner's jobs came from that one file."""
    maybe_now: list[str] = []
    """Newer owners whose file may be this one's, at another path."""


class Register(BaseModel):
    revision: int = 0
    owners: dict[str, Entry] = {}

    @classmethod
    def stored(cls) -> Self:
        return cls.model_validate(Marker.objects.filter(name=MARKER).values_list("value", flat=True).first() or {})


@dataclass(frozen=True)
class Doubt:
    """Jobs that may have been deleted from a file, or may be those of another file."""

    path: Path
    owner: str
    """The one that the file has been given."""
    earlier_owner: str
    earlier_location: Location | None
    jobs: list[str]

    def __str__(self) -> str:
        place = self.earlier_location
        last = f", last applied from {place.path}{place.host and ' on ' + place.host}" if place else ""
        whose = f'owner "{self.earlier_owner}"{last}'
        return f"cannot tell whether {self.path} is the file that defined {some_names(self.jobs)} ({whose})"


class Ownership:
    """The owner of each of the given files, and the register as it will be once they are saved. It only reads."""

    def __init__(self, files: Sequence[JobFile], *, named: str = "", prune: bool = False) -> None:
        self.before = Register.stored()
        self.owners: dict[Path, str] = {}
        self.doubts: list[Doubt] = []
        self._jobs: defaultdict[str, set[str]] = defaultdict(set)
        for name, owner in Job.objects.filter(origin=Origin.FILE, retired_at=None).values_list("name", "owner"):
            self._jobs[owner].add(name)
        self._given = {spec.name for file in files for spec in file.specs}
        # Up to version 0.1, an owner was a base name, and stood for every file of that name.
        unregistered = {owner: Entry(file_names=[owner]) for owner in self._jobs if owner not in self.before.owners}
        self._entries = unregistered | self.before.model_copy(deep=True).owners
        if named:
            self._assign_named(files, named, prune=prune)
        else:
            self._recognise(files)

    def register(self) -> Register:
        """With the revision of the one that was read."""
        in_use = set(self.owners.values())
        empty = [owner for owner in self._entries if owner not in in_use and not self._left_to(owner)]
        # Without a location there is nothing to remember.
        kept = [owner for owner in empty if self._entries[owner].location][-EMPTY_FILES_REMEMBERED:]
        forgotten = set(empty) - set(kept)
        owners = {owner: entry for owner, entry in self._entries.items() if owner not in forgotten}
        return Register(revision=self.before.revision, owners=owners)

    def _assign_named(self, files: Sequence[JobFile], owner: str, *, prune: bool) -> None:
        self.owners = {file.path: owner for file in files}
        for file in files:
            for other in self._namesakes(file):
                if self._jobs[other] & _names_in(file):
                    self._doubt(file, other)
        is_whole = len(files) == 1 and (prune or not self._left_to(owner))
        location = Location.of(files[0].path) if is_whole else None
        for entry in self._entries.values():
            entry.maybe_now = [other for other in entry.maybe_now if other != owner]
            if location and entry.location and location.is_surely(entry.location):
                entry.location = None
        file_names = {_file_name(file) for file in files}
        if not prune and owner in self._entries:
            file_names.update(self._entries[owner].file_names)
        self._enter(owner, Entry(file_names=sorted(file_names), location=location))

    def _recognise(self, files: Sequence[JobFile]) -> None:
        # The surest sign first, for all files, so that a weaker one cannot take another file's owner.
        for find in (self._by_location, self._by_path_and_jobs, self._by_all_jobs):
            for file in files:
                if file.path not in self.owners and (owner := next(find(file), None)) is not None:
                    self.owners[file.path] = owner
        for file in files:
            if file.path not in self.owners:
                self._make_owner(file)
            self._enter(self.owners[file.path], Entry(file_names=[_file_name(file)], location=Location.of(file.path)))
        for file in files:
            for other, entry in self._unclaimed():
                if self.owners[file.path] in entry.maybe_now:
                    self._doubt(file, other)

    def _by_location(self, file: JobFile) -> Iterator[str]:
        here = Location.of(file.path)
        return (owner for owner, entry in self._unclaimed() if entry.location and here.is_surely(entry.location))

    def _by_path_and_jobs(self, file: JobFile) -> Iterator[str]:
        """As in a container, which has a new host name each time."""
        path, names = Location.of(file.path).path, _names_in(file)
        for owner, entry in self._unclaimed():
            if entry.location and entry.location.path == path and (self._jobs[owner] & names or not self._jobs[owner]):
                yield owner

    def _by_all_jobs(self, file: JobFile) -> Iterator[str]:
        """Safe even if it is another file, since the owner has no job that could be retired by mistake."""
        names = _names_in(file)
        return (owner for owner in self._namesakes(file) if self._jobs[owner] and self._jobs[owner] <= names)

    def _make_owner(self, file: JobFile) -> None:
        here, names = Location.of(file.path), _names_in(file)
        owner = self.owners[file.path] = _free_name(Path(here.path), {*self._entries, *self.owners.values()})
        for other in self._namesakes(file):
            entry = self._entries[other]
            is_unrelated = names and not names & self._jobs[other]
            if not (is_unrelated and entry.location and here.lies_beside(entry.location)):
                entry.maybe_now = [*entry.maybe_now, owner]

    def _enter(self, owner: str, entry: Entry) -> None:
        self._entries.pop(owner, None)  # The latest come last.
        self._entries[owner] = entry

    def _doubt(self, file: JobFile, other: str) -> None:
        if left := self._left_to(other):
            self.doubts.append(Doubt(file.path, self.owners[file.path], other, self._entries[other].location, left))

    def _left_to(self, owner: str) -> list[str]:
        return sorted(self._jobs[owner] - self._given)

    def _namesakes(self, file: JobFile) -> list[str]:
        return [owner for owner, entry in self._unclaimed() if _file_name(file) in entry.file_names]

    def _unclaimed(self) -> list[tuple[str, Entry]]:
        claimed = set(self.owners.values())
        return [(owner, entry) for owner, entry in self._entries.items() if owner not in claimed]


def _is_file(path: str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises for a folder that this user may not enter.


def _names_in(file: JobFile) -> set[str]:
    return {spec.name for spec in file.specs}


def _file_name(file: JobFile) -> str:
    return _printable(file.path.name)


def _free_name(path: Path, taken: Collection[str]) -> str:
    """The shortest end of the path that no other owner has."""
    ends = [_printable(str(Path(*path.parts[-depth:])))[-NAME_LIMIT + 10 :] for depth in range(1, len(path.parts) + 1)]
    numbered = (f"{ends[0]} ({number})" for number in count(2))
    return next(name for name in chain(ends, numbered) if name not in taken)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text).strip()
