"""A Django backend for the versions of SQLite that have the WAL-reset bug (sqlite.org/wal.html#walresetbug)."""

_BACKPORTS = {(3, 44): 6, (3, 50): 7}


def has_wal_reset_bug(version: tuple[int, int, int]) -> bool:
    if version[:2] in _BACKPORTS:
        return version[2] < _BACKPORTS[version[:2]]
    return version < (3, 51, 3)
