import sqlite3
from contextlib import closing, suppress

import pytest
from django.db import ConnectionHandler

from steadybeat.config import servers, sqlite

WAL_LIMIT = 2 * 1024 * 1024
ROW_BYTES = 100_000
ROWS_TO_FILL = WAL_LIMIT // ROW_BYTES + 1


@pytest.fixture
def file(tmp_path):
    return tmp_path / "ledger.sqlite3"


@pytest.fixture
def ledger(file, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_DATABASE_URL", f"sqlite:///{file}")
    monkeypatch.setattr("steadybeat.config.sqlite.base.SIZE_CHECK_SECONDS", 0)
    monkeypatch.setattr("steadybeat.config.sqlite.base.WAL_LIMIT", WAL_LIMIT)
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "sqlite_version_info", (3, 51, 2))
        settings = servers.database()
    with closing(ConnectionHandler({"default": settings})["default"]) as connection:
        connection.cursor().execute("CREATE TABLE rows (data)")
        yield connection


@pytest.fixture
def other(ledger, file):
    """While it is open, closing the ledger does not remove the WAL."""
    with closing(sqlite3.connect(file, timeout=0, isolation_level=None)) as connection:
        connection.execute("SELECT * FROM rows").fetchall()
        yield connection


def write(ledger):
    ledger.cursor().execute(f"INSERT INTO rows VALUES (zeroblob({ROW_BYTES}))")


def write_and_commit(ledger):
    ledger.cursor().execute("BEGIN IMMEDIATE")
    write(ledger)
    ledger.commit()


def write_and_close(ledger):
    write(ledger)
    ledger.close()


def wal_size(file):
    return file.with_name(f"{file.name}-wal").stat().st_size


def test_the_affected_versions_are_those_that_sqlite_names():
    assert all(map(sqlite.has_wal_reset_bug, [(3, 40, 1), (3, 44, 5), (3, 45, 9), (3, 50, 6), (3, 51, 2)]))
    assert not any(map(sqlite.has_wal_reset_bug, [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 53, 0)]))


@pytest.mark.parametrize("way", [write, write_and_commit, write_and_close])
def test_the_wal_stays_small_and_no_one_can_write_during_a_checkpoint(way, ledger, other, file, monkeypatch):
    could_write = []
    connect = sqlite3.connect

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            could_write.append(False)
            with suppress(sqlite3.OperationalError):
                other.executescript("BEGIN IMMEDIATE; ROLLBACK")
                could_write.append(True)

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    for _ in range(4 * ROWS_TO_FILL):
        way(ledger)
        assert wal_size(file) < 1.5 * WAL_LIMIT
    assert set(could_write) == {False}
    assert other.execute("SELECT count(*) FROM rows").fetchone() == (4 * ROWS_TO_FILL,)


def test_a_checkpoint_is_put_off_while_another_writes(ledger, other, file):
    ledger.cursor().execute(f"INSERT INTO rows VALUES (zeroblob({2 * WAL_LIMIT}))")
    other.execute("BEGIN IMMEDIATE")
    ledger.cursor().execute("SELECT 1")
    assert file.stat().st_size < WAL_LIMIT
    other.execute("ROLLBACK")
    write_and_commit(ledger)
    assert file.stat().st_size > WAL_LIMIT


def test_the_wal_shrinks_after_a_long_read(ledger, other, file):
    other.execute("BEGIN")
    other.execute("SELECT * FROM rows").fetchall()
    for _ in range(2 * ROWS_TO_FILL):
        write(ledger)
    assert wal_size(file) > 2 * WAL_LIMIT
    other.execute("ROLLBACK")
    for _ in range(10):
        write(ledger)
    assert wal_size(file) <= WAL_LIMIT
