"""Ten minutes of second-delay load on the embedded default and on PostgreSQL, side by side."""

import os
import time
from datetime import timedelta
from pathlib import Path

import psutil
from django.db import connection

from benchmarks.report import Figure
from benchmarks.rig import execute, rig
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, LogLine, Run
from tests.support import databases, engine

MINUTES = 10
JOBS = 10


def soak():
    with rig(embedded=True) as embedded, rig() as served:
        clusters = {"Embedded": embedded, "PostgreSQL": served}
        for cluster in clusters.values():
            databases.connect_to(cluster.database_url)
            for number in range(JOBS):
                engine.define(f"cycling{number}", "delay 0.25s", "probe")
            cluster.start(concurrency=4)
        samples = []
        for _ in range(MINUTES * 6):
            time.sleep(10)
            samples.append(
                {(name, *key): value for name, cluster in clusters.items() for key, value in sample(cluster).items()}
            )
    # Usage rises and falls with pruning and vacuuming, so compare the peaks of minutes 5 to 7 and 8 to 10.
    for key in samples[0]:
        name, what, unit = key
        before, after = (max(each[key] for each in part) for part in (samples[-36:-18], samples[-18:]))
        yield Figure(f"{name}, {what}: peak of minutes 5 to 7", before, unit)
        yield Figure(
            f"{name}, {what}: peak of minutes 8 to 10", after, unit, at_most=1.1 * before + 10 * (unit == "files")
        )


def sample(cluster):
    databases.connect_to(cluster.database_url)
    recently = database.now() - timedelta(seconds=5)
    assert Job.objects.filter(last_success_at__gt=recently).count() == JOBS, "the load has stopped"
    mains = [psutil.Process(process.pid) for process in cluster.processes]
    processes = [each for main in mains for each in (main, *main.children())]
    found = {
        ("all processes", "MB"): sum(process.memory_full_info().pss for process in processes) / 1e6,
        ("runs and log lines", "rows"): Run.objects.count() + LogLine.objects.count(),
    }
    if connection.vendor == "sqlite":
        file = Path(connection.settings_dict["NAME"])
        found["database", "MB"] = sum(each.stat().st_size for each in file.parent.glob(f"{file.name}*")) / 1e6
        found["broker folder", "files"] = sum(len(files) for _, _, files in os.walk(cluster.env["STEADYBEAT_HOME"]))
    else:
        found["database", "MB"] = execute("SELECT pg_database_size(current_database())")[0][0] / 1e6
    return found
