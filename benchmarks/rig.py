"""Starts private servers and processes for one measurement, and reads their resource use."""

import math
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil
from django.db import connection

from tests.support import databases
from tests.support.cluster import Cluster
from tests.support.own_servers import OwnPostgres, OwnRedis

ROUNDS = 3
STACKS = {"PostgreSQL": False, "embedded": True}
"""The name of each stack, and the `embedded` argument of `rig` that starts it."""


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
        cluster.redis = redis.client()
        cluster.database_url = url
        yield cluster


def spawn_peer(cluster, step, count, due=0, env=None):
    """Run a function of `benchmarks.peers` in a new process."""
    return cluster.spawn("-m", "benchmarks.peers", step, str(count), str(due), env=env)


def queue_length(cluster):
    return cluster.redis.llen(cluster.queue)


def vacuum():
    """Vacuum and checkpoint now, so that PostgreSQL does not do so during the measurement."""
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
    """CPU steal time as a percentage of non-idle time, since an earlier reading of `psutil.cpu_times`."""
    spent = {kind: seconds - getattr(since, kind) for kind, seconds in psutil.cpu_times()._asdict().items()}
    return 100 * spent.get("steal", 0) / (sum(spent.values()) - spent["idle"])


def sleep_until(instant):
    time.sleep(max(instant - time.time(), 0))
