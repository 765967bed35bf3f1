"""A PostgreSQL and a Redis of its own, and processes on them, for one measurement."""

import math
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from django.db import connection

from steadybeat.ledger.models import Job
from tests.support import databases, engine
from tests.support.cluster import Cluster
from tests.support.own_servers import OwnPostgres, OwnRedis

ROUNDS = 3


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def is_met(self):
        return (self.at_most is None or self.value <= self.at_most) and (
            self.at_least is None or self.value >= self.at_least
        )


@contextmanager
def rig(*, embedded=False):
    """A cluster with the product's default settings. `cluster.redis` is a client of its broker."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        redis = stack.enter_context(OwnRedis())
        if embedded:
            url = stack.enter_context(databases.empty_database("sqlite", folder))
        else:
            url = stack.enter_context(OwnPostgres(durable=True)).url
        cluster = stack.enter_context(closing(Cluster(Path(folder), url)))
        databases.migrate(url)
        del cluster.env["STEADYBEAT_LEASE_SECONDS"]
        cluster.env["STEADYBEAT_MODULES"] += ",benchmarks.bodies"
        cluster.env["STEADYBEAT_BROKER_URL"] = "" if embedded else redis.url
        cluster.redis, cluster.database_url = redis.client(), url
        yield cluster


def add_jobs(prefix, count, schedule="0 0 1 1 *", executor="noop", **fields):
    """Copies of one job, made in SQL, with no next time. Saving a million would outlast the measurement."""
    model = engine.define(f"{prefix}-1", schedule, executor, **fields)
    Job.objects.filter(pk=model.pk).update(next_run_at=None)
    columns = ", ".join(
        f'"{field.column}"' for field in Job._meta.concrete_fields if field.column not in ("id", "name")
    )
    execute(
        f"INSERT INTO steadybeat_job (name, {columns}) "
        f"SELECT %s || n, {columns} FROM steadybeat_job, generate_series(2, %s) n WHERE id = %s",
        [f"{prefix}-", count, model.pk],
    )
    return Job.objects.filter(name__startswith=f"{prefix}-")


def add_idle_jobs(count):
    add_jobs("idle", count)
    execute("UPDATE steadybeat_job SET next_run_at = now() + (3e6 + id) * interval '1 second' WHERE name ^@ 'idle-'")
    settle()


def settle():
    """Do now what the server would otherwise do in the middle of the measurement."""
    execute("VACUUM ANALYZE")
    execute("CHECKPOINT")


def execute(sql, params=None):
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchall() if cursor.description else None


def percentile(values, rank):
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * rank / 100) - 1]


def megabytes(process):
    """The resident memory of the largest among a process and its children."""
    main = psutil.Process(process.pid)
    return max(each.memory_info().rss for each in [main, *main.children()]) / 1e6


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def percent_stolen(since):
    """Of the CPU time that a virtual machine has wanted since a reading of `psutil.cpu_times`, what it was denied."""
    spent = {kind: seconds - getattr(since, kind) for kind, seconds in psutil.cpu_times()._asdict().items()}
    return 100 * spent.get("steal", 0) / (sum(spent.values()) - spent["idle"])


def sleep_until(instant):
    time.sleep(max(instant - time.time(), 0))
