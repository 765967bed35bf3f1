"""Tells job files apart, so that pruning one never retires the jobs of another.

A job's owner is a short name for its file, and an index records where each owner's file was last seen. Neither a base
name nor a path is enough: two files may share a base name, and one file has a new path in each CI checkout.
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
from steadybeat.executors.names import is_ordinary
from steadybeat.executors.text import storable_text
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Marker, Origin

MARKER = "job-files"
EMPTY_FILES_REMEMBERED = 100


class Location(BaseModel):
    host: str
    path: str
    """Absolute, with symbolic links unresolved: Kubernetes retargets them whenever a ConfigMap changes."""
    target: str
    """The path with symbolic links resolved."""

    @classmethod
    def of(cls, path: Path) -> Self:
        # SQLite implies a single machine, even if its host name changes.
        host = "" if database.connection().vendor == "sqlite" else socket.gethostname()
        absolute = os.path.normpath(path.absolute())
        return cls(host=host, path=storable_text(absolute), target=storable_text(os.path.realpath(path)))

    def is_same_file(self, earlier: "Location") -> bool:
        # A pipe, such as /dev/stdin, has the same path for any content.
        if self.host != earlier.host or not _is_file(self.target):
            return False
        return self.target == earlier.target or (self.path == earlier.path and not _is_file(earlier.target))

    def coexists_with(self, earlier: "Location") -> bool:
        """Whether the earlier file is still there on this machine, and is not this one."""
        return self.host == earlier.host and _is_file(earlier.path) and os.path.realpath(earlier.path) != self.target


class Entry(BaseModel):
    file_names: list[str]
    location: Location | None = None
    """Known only if all of the owner's jobs came from that one file."""
    maybe_now: list[str] = []
    """Newer owners whose file may be this owner's file at a new path."""


class OwnerIndex(BaseModel):
    revision: int = 0
    owners: dict[str, Entry] = {}

    @classmethod
    def stored(cls) -> Self:
        return cls.model_validate(Marker.read(MARKER) or {})


@dataclass(frozen=True)
class Ambiguity:
    """Jobs that may have been deleted from a file, or may belong to another file."""

    path: Path
    owner: str
    """The owner that was assigned to the file."""
    earlier_owner: str
    earlier_location: Location | None
    jobs: list[str]

    def __str__(self) -> str:
        place = self.earlier_location
        last = f", last applied from {place.path}{place.host and ' on ' + place.host}" if place else ""
        whose = f'owner "{self.earlier_owner}"{last}'
        return f"cannot tell whether {self.path} is the file that defined {some_names(self.jobs)} ({whose})"


class Ownership:
    """Assigns an owner to each of the given files. It writes nothing."""

    def __init__(self, files: Sequence[JobFile], *, named: str = "", prune: bool = False) -> None:
        self.before = OwnerIndex.stored()
        self.owners: dict[Path, str] = {}
        self.ambiguities: list[Ambiguity] = []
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

    def updated_index(self) -> OwnerIndex:
        """The index as it will be once the files are saved, still with the revision that was read."""
        in_use = set(self.owners.values())
        empty = [owner for owner in self._entries if owner not in in_use and not self._remaining_jobs(owner)]
        # Without a location there is nothing to remember.
        kept = [owner for owner in empty if self._entries[owner].location][-EMPTY_FILES_REMEMBERED:]
        forgotten = set(empty) - set(kept)
        owners = {owner: entry for owner, entry in self._entries.items() if owner not in forgotten}
        return OwnerIndex(revision=self.before.revision, owners=owners)

    def _assign_named(self, files: Sequence[JobFile], owner: str, *, prune: bool) -> None:
        self.owners = {file.path: owner for file in files}
        for file in files:
            for other in self._by_file_name(file):
                if self._jobs[other] & _names_in(file):
                    self._add_ambiguity(file, other)
        is_only_file = len(files) == 1 and (prune or not self._remaining_jobs(owner))
        location = Location.of(files[0].path) if is_only_file else None
        for entry in self._entries.values():
            entry.maybe_now = [other for other in entry.maybe_now if other != owner]
            if location and entry.location and location.is_same_file(entry.location):
                entry.location = None
        file_names = {_file_name(file) for file in files}
        if not prune and owner in self._entries:
            file_names.update(self._entries[owner].file_names)
        self._put(owner, Entry(file_names=sorted(file_names), location=location))

    def _recognise(self, files: Sequence[JobFile]) -> None:
        # Try the strongest match on all files first, so that a weaker match cannot take another file's owner.
        for find in (self._by_location, self._by_path_and_jobs, self._by_all_jobs):
            for file in files:
                if file.path not in self.owners and (owner := next(find(file), None)) is not None:
                    self.owners[file.path] = owner
        for file in files:
            if file.path not in self.owners:
                self._make_owner(file)
            self._put(self.owners[file.path], Entry(file_names=[_file_name(file)], location=Location.of(file.path)))
        for file in files:
            for other, entry in self._unclaimed():
                if self.owners[file.path] in entry.maybe_now:
                    self._add_ambiguity(file, other)

    def _by_location(self, file: JobFile) -> Iterator[str]:
        here = Location.of(file.path)
        return (owner for owner, entry in self._unclaimed() if entry.location and here.is_same_file(entry.location))

    def _by_path_and_jobs(self, file: JobFile) -> Iterator[str]:
        """Ignores the host, since a container has a new host name each time."""
        path = Location.of(file.path).path
        names = _names_in(file)
        for owner, entry in self._unclaimed():
            if entry.location and entry.location.path == path and (self._jobs[owner] & names or not self._jobs[owner]):
                yield owner

    def _by_all_jobs(self, file: JobFile) -> Iterator[str]:
        """Owners whose jobs are all in this file. Even if it is another file, no job can be wrongly retired."""
        names = _names_in(file)
        return (owner for owner in self._by_file_name(file) if self._jobs[owner] and self._jobs[owner] <= names)

    def _make_owner(self, file: JobFile) -> None:
        here = Location.of(file.path)
        names = _names_in(file)
        owner = _free_name(Path(here.path), {*self._entries, *self.owners.values()})
        self.owners[file.path] = owner
        for other in self._by_file_name(file):
            entry = self._entries[other]
            is_unrelated = names and not names & self._jobs[other]
            if not (is_unrelated and entry.location and here.coexists_with(entry.location)):
                entry.maybe_now = [*entry.maybe_now, owner]

    def _put(self, owner: str, entry: Entry) -> None:
        self._entries.pop(owner, None)  # The latest come last.
        self._entries[owner] = entry

    def _add_ambiguity(self, file: JobFile, other: str) -> None:
        if remaining := self._remaining_jobs(other):
            location = self._entries[other].location
            self.ambiguities.append(Ambiguity(file.path, self.owners[file.path], other, location, remaining))

    def _remaining_jobs(self, owner: str) -> list[str]:
        """The owner's stored jobs that none of the given files defines."""
        return sorted(self._jobs[owner] - self._given)

    def _by_file_name(self, file: JobFile) -> list[str]:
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
    """The shortest suffix of the path that is not yet an owner's name."""
    ends = [_printable(str(Path(*path.parts[-depth:])))[-NAME_LIMIT + 10 :] for depth in range(1, len(path.parts) + 1)]
    numbered = (f"{ends[0]} ({number})" for number in count(2))
    return next(name for name in chain(ends, numbered) if name not in taken)


def _printable(text: str) -> str:
    return "".join(char if is_ordinary(char) else ascii(char)[1:-1] for char in text).strip()
