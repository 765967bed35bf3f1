"""The installation that is upgraded, and the fixtures that hold its database as the release left it."""

import gzip
import json
import re
import shutil
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from django.db import connections

from tests.support import databases
from tests.support.cluster import Cluster

HERE = Path(__file__).parent
DOWNTIME = timedelta(minutes=2)

_TIME = re.compile(r"(\d{4}-\d\d-\d\d)([T ])(\d\d:\d\d:\d\d)")
_ORDERED_ID = re.compile(r"\b([0-9a-f]{8})(-?)([0-9a-f]{4})(?=\2(?:7[0-9a-f]{3})\2[89ab][0-9a-f]{3}\2[0-9a-f]{12}\b)")
_DAY_OF_A_TALLY = re.compile(r'\d{4}-\d\d-\d\d(?=\\?":\[)')


@contextmanager
def empty_installation(vendor, folder):
    """A cluster with the project's code and job file, on a database without tables."""
    with databases.empty_database(vendor, folder) as url:
        databases.connect_to(url)
        cluster = Cluster(folder, url)
        cluster.env |= {"STEADYBEAT_MODULES": "tests.upgrade.project", "STEADYBEAT_QUEUE": "shop"}
        shutil.copy(HERE / "jobs.yaml", folder)
        try:
            yield cluster
        finally:
            cluster.close()
            print(cluster.logs()[-20_000:])  # Shown if the test failed.


def fixture_paths(vendor, folder=HERE / "fixtures"):
    """The dump, and what the release showed of it."""
    return folder / f"{vendor}.sql.gz", folder / f"{vendor}.json.gz"


def restore(vendor):
    """Load the dump as if the release had been killed `DOWNTIME` ago, and return the record that goes with it."""
    dump, record = (gzip.decompress(path.read_bytes()).decode() for path in fixture_paths(vendor))
    now = datetime.now(UTC)
    age = now - DOWNTIME - datetime.fromisoformat(json.loads(record)["killed_at"])
    seconds = round(age.total_seconds())
    _execute_script(_DAY_OF_A_TALLY.sub(now.date().isoformat(), _moved(dump, seconds)))
    return json.loads(_moved(record, seconds))


def _moved(text, seconds):
    """With every time later by so much, those within ids included."""

    def time(match):
        return (datetime.fromisoformat(match[0]) + timedelta(seconds=seconds)).isoformat(match[2])

    def ordered_id(match):
        milliseconds = f"{int(match[1] + match[3], 16) + seconds * 1000:012x}"
        return milliseconds[:8] + match[2] + milliseconds[8:]

    return _ORDERED_ID.sub(ordered_id, _TIME.sub(time, text))


def _execute_script(script):
    connection = connections["default"]
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            connection.connection.executescript(script)
        else:
            cursor.execute(script)
            while cursor.nextset():
                pass
    connection.close()  # A dump changes its session's settings.
