"""A SQLite backend that checkpoints the WAL only while it holds the write lock.

SQLite's automatic checkpoints run concurrently with writers. If a writer resets the WAL just as a checkpoint starts,
the checkpoint marks frames as copied that were not, and the database is corrupted. A writer cannot reset the WAL while
another connection holds the write lock.
"""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from django.db.backends.sqlite3 import base

WAL_LIMIT = 16 * 1024 * 1024
"""Four times SQLite's default, since commits are slower between the file passing this size and its checkpoint."""
SIZE_CHECK_SECONDS = 0.05
"""How often a connection that writes checks the size of the WAL."""
_RETRY_BYTES = 256 * 1024


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> sqlite3.Connection:
        connection: sqlite3.Connection = super().get_new_connection(conn_params)
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        # A reset truncates the file to this size, so a larger file means that more than this is in use.
        connection.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT}")
        self._file: str = connection.execute("PRAGMA database_list").fetchall()[0][2]
        self._wal = Path(f"{self._file}-wal")
        self._changes_seen = 0
        self._size_at_checkpoint = 0
        self._next_size_check = 0.0
        return connection

    def commit(self) -> None:
        super().commit()
        self._checkpoint_if_due()

    # A write in autocommit mode does not call commit(), so the next two methods check as well.
    def create_cursor(self, name: str | None = None) -> Any:
        self._checkpoint_if_due()
        return super().create_cursor(name)

    def close(self) -> None:
        self._next_size_check = 0.0
        self._checkpoint_if_due()
        super().close()

    def _checkpoint_if_due(self) -> None:
        # If the write lock is taken or the disk is full, a later write tries again.
        with suppress(sqlite3.Error, OSError):
            own = self.connection
            if own is None or own.in_transaction or own.total_changes == self._changes_seen:
                return
            if (now := time.monotonic()) < self._next_size_check:
                return
            self._changes_seen = own.total_changes
            self._next_size_check = now + SIZE_CHECK_SECONDS
            size = self._wal.stat().st_size
            # A long read prevents a WAL reset. Retrying after every write would only slow writers down.
            if size > WAL_LIMIT and abs(size - self._size_at_checkpoint) >= _RETRY_BYTES:
                _checkpoint(self._file)
                self._size_at_checkpoint = size


def _checkpoint(file: str) -> None:
    # The FULL and RESTART modes take the write lock themselves, but continue without it if it is busy.
    with closing(sqlite3.connect(file, timeout=0)) as holder, closing(sqlite3.connect(file, timeout=0)) as copier:
        holder.execute("BEGIN IMMEDIATE")
        copier.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
