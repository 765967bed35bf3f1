"""The embedded broker's files. Every change is one rename, so a process may die or freeze at any point.

tmp/                               files being written or taken, and queues being deleted
queues/QUEUE/messages/             a file for each message; the names sort by age
queues/QUEUE/bindings/EXCHANGE/    a file for each routing key
queues/QUEUE/lease, lifetime       transient queues only: consumers lock the lease, and its mtime is the last use
"""

import fcntl
import hashlib
import itertools
import json
import logging
import os
import re
import shutil
import time
import uuid
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

logger = logging.getLogger(__name__)

ABANDONED_SECONDS = 60
_COARSEST_FILE_TIME = 2.0
_sequence = itertools.count()


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def queue(self, name: str) -> "QueueFolder":
        return QueueFolder(self, self.root / "queues" / _file_name(name))

    def bindings(self, exchange: str) -> Iterator[Any]:
        for queue in _entries(self.root / "queues"):
            for binding in _entries(queue / "bindings" / _file_name(exchange)):
                with suppress(FileNotFoundError, ValueError):
                    yield json.loads(binding.read_bytes())

    def sweep(self) -> None:
        """Delete expired queues, and temporary files that dead processes have left."""
        for path in _entries(self.root / "queues"):
            QueueFolder(self, path).delete_if_expired()
        for path in _entries(self.root / "tmp"):
            with suppress(FileNotFoundError):
                # ctime, because a rename does not update mtime.
                if time.time() - path.lstat().st_ctime > ABANDONED_SECONDS:
                    _remove(path)

    def write(self, path: Path, content: bytes) -> None:
        temporary = self.root / "tmp" / uuid.uuid4().hex
        try:
            with open(temporary, "xb", opener=_open_private) as file:
                file.write(content)
            temporary.rename(path)
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise

    def claim(self, path: Path) -> Path | None:
        """Move a file or folder into tmp/, where no other process looks. If several processes try, one succeeds."""
        try:
            return path.rename(self.root / "tmp" / uuid.uuid4().hex)
        except FileNotFoundError:
            return None


class QueueFolder:
    def __init__(self, store: Store, path: Path) -> None:
        self._store = store
        self._path = path
        self._messages = path / "messages"
        self._listed: deque[str] = deque()
        self._listed_version: float | None = None

    def exists(self) -> bool:
        return self._messages.is_dir()

    def create(self) -> None:
        _make_folder(self._store.root / "tmp")
        _make_folder(self._messages)

    def expire_when_unused(self, seconds: float) -> None:
        """Create the queue as a transient one, or renew its lease."""
        while True:
            self.create()
            with suppress(FileNotFoundError), open(self._path / "lease", "a", opener=_open_private) as lease:
                os.utime(lease.fileno())
                fcntl.flock(lease, fcntl.LOCK_SH)
                # A sweep may have deleted the queue before the lock was granted.
                if os.path.samestat(os.fstat(lease.fileno()), (self._path / "lease").stat()):
                    self._store.write(self._path / "lifetime", str(seconds).encode())
                    return

    def keep_alive(self) -> IO[str] | None:
        """Keep a transient queue alive until the returned file is closed or this process dies."""
        try:
            lease = (self._path / "lease").open()
        except FileNotFoundError:
            return None
        fcntl.flock(lease, fcntl.LOCK_SH)
        return lease

    def delete_if_expired(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError), (self._path / "lease").open() as lease:
            try:
                fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.utime(lease.fileno())
                return
            if time.time() - os.fstat(lease.fileno()).st_mtime > self._lifetime():
                self.delete()

    def delete(self) -> None:
        if claimed := self._store.claim(self._path):
            _remove(claimed)

    def bind(self, exchange: str, routing_key: str, entry: Any) -> None:
        path = self._binding(exchange, routing_key)
        _make_folder(path.parent)
        self._store.write(path, json.dumps(entry).encode())

    def unbind(self, exchange: str, routing_key: str) -> None:
        self._binding(exchange, routing_key).unlink(missing_ok=True)

    def put(self, content: bytes, *, first: bool = False) -> None:
        """Raises FileNotFoundError if the queue does not exist."""
        age = f"{0 if first else time.time_ns():020}-{next(_sequence):012}"
        self._store.write(self._messages / f"{age}-{uuid.uuid4().hex}-{_checksum(content)}", content)

    def take(self) -> bytes | None:
        """Remove and return the oldest message. Corrupt messages are dropped."""
        if not self._listed:
            self._list()
        while self._listed:
            name = self._listed.popleft()
            if claimed := self._store.claim(self._messages / name):
                content = b""
                with suppress(OSError):
                    content = claimed.read_bytes()
                _remove(claimed)
                if name.endswith(_checksum(content)):
                    return content
                logger.warning("Dropped a damaged message from %s.", self._messages)
        return None

    def depth(self) -> int:
        return len(_names(self._messages))

    def purge(self) -> int:
        claimed = [path for message in _entries(self._messages) if (path := self._store.claim(message))]
        for path in claimed:
            _remove(path)
        return len(claimed)

    def _list(self) -> None:
        try:
            version = self._messages.stat().st_mtime
        except FileNotFoundError:
            self.create()
            return
        # List only after a change, because a folder that once held a large backlog stays slow to list even when empty.
        if version != self._listed_version:
            is_old_enough = time.time() - version > _COARSEST_FILE_TIME
            self._listed.extend(sorted(_names(self._messages)))
            self._listed_version = version if is_old_enough and not self._listed else None

    def _lifetime(self) -> float:
        try:
            return float((self._path / "lifetime").read_text())
        except (FileNotFoundError, ValueError):
            return ABANDONED_SECONDS

    def _binding(self, exchange: str, routing_key: str) -> Path:
        return self._path / "bindings" / _file_name(exchange) / _file_name(routing_key)


def _file_name(name: str) -> str:
    """A readable file name that is unique to `name`, even on a case-insensitive file system."""
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"{re.sub(r'[^A-Za-z0-9_@-]', '_', name[:80])}.{digest}"


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 - a Path for each message of a backlog is slow
    except (FileNotFoundError, NotADirectoryError):
        return []


def _entries(folder: Path) -> list[Path]:
    return [folder / name for name in _names(folder)]


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _make_folder(folder: Path) -> None:
    # With parents=True, the parents would be readable by all.
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
