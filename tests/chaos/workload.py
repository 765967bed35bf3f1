"""The jobs that run under faults. Each body writes to a witness file that owes nothing to the ledger."""

import json
import os
import time
import uuid
from pathlib import Path

from celery import shared_task

from steadybeat import Executor
from steadybeat.executors.ownership import current_run

PULSE_SECONDS = 0.1
LINGER_SECONDS = 12
PARTS = 4
MAPPED_STEPS = frozenset({"map", *(f"part {item}" for item in range(PARTS)), "reduce"})
PART_RETRY = {"attempts": 3, "delay": 0.1}


def job(schedule, executor="watched", *, seconds=0.05, fail_attempts=0, **policy):
    settings = {"seconds": seconds, "fail_attempts": fail_attempts}
    settings = {"kwargs": settings} if executor.startswith("celery:") else settings
    return {"schedule": schedule, "executor": executor, "settings": settings, "keep_runs": "all"} | policy


JOBS = {
    "cron": job("* * * * * ?", overlap="allow"),
    "catching-up": job("*/2 * * * * ?", misfire="all", overlap="queue"),
    "edited": job("*/2 * * * * ?", misfire="skip", misfire_grace=1),
    "paused": job("every 1s"),
    "delay": job("delay 0.5s", seconds=0.2),
    "long": job("delay 0.3s", seconds=2),
    "retrying": job("*/3 * * * * ?", fail_attempts=1, retry={"attempts": 3, "delay": 0.2}),
    "failing": job("*/5 * * * * ?", fail_attempts=99),
    "locking": job("delay 0.5s", seconds=0.3, locks=["till"]),
    "locking-too": job("*/2 * * * * ?", seconds=0.3, locks=["till", "safe"]),
    "mapped": job("delay 1s", "watched-map", seconds=0.1, parts={"concurrency": 2, "retry": PART_RETRY}),
    "plain": job("*/2 * * * * ?", "celery:chaos.plain", seconds=0.3),
    "plain-delay": job("delay 0.5s", "celery:chaos.plain", seconds=0.2, fail_attempts=1),
    "plain-locking": job("*/3 * * * * ?", "celery:chaos.plain", locks=["safe"], retry={"attempts": 2, "delay": 0.2}),
    "pruned": job("* * * * * ?", seconds=0, overlap="allow", keep_runs=3),
}


def true_time():
    return time.time() - int(os.environ.get("TEST_CLOCK_SKEW", 0))


def work(run, seconds, *, step="body", fails=False):
    """Take some time, and show all along that the body is going on, since a killed one cannot write its end."""
    facts = {"body": uuid.uuid4().hex, "pid": os.getpid(), "job": run.job_name, "run": run.id, "step": step}

    def witness(event):
        with Path(os.environ["TEST_FOLDER"], "witness.jsonl").open("a") as file:
            file.write(json.dumps({"event": event, "at": true_time(), "attempt": run.attempt, **facts}) + "\n")

    witness("start")
    ends = (last := time.monotonic()) + seconds
    while (left := ends - time.monotonic()) > 0:
        time.sleep(min(left, PULSE_SECONDS))
        # A body that was frozen past its lease would go on for long, unless its worker stops it.
        if time.monotonic() - last > float(os.environ["STEADYBEAT_LEASE_SECONDS"]) + 1:
            ends = time.monotonic() + LINGER_SECONDS
        last = time.monotonic()
        witness("pulse")
    witness("failed" if fails else "succeeded")


class Watched(Executor):
    type = "watched"

    def do_execute(self, run):
        fails = run.attempt <= run.settings["fail_attempts"]
        run.note("working")
        work(run, run.settings["seconds"], fails=fails)
        if fails:
            raise RuntimeError("told to fail")


class WatchedMap(Executor):
    type = "watched-map"

    def do_execute(self, run):
        work(run, 0, step="map")
        run.map("part", range(PARTS))

    def part(self, run, item):
        work(run, run.settings["seconds"], step=f"part {item}")

    def reduce(self, run, results):
        work(run, 0, step="reduce")


class _Unclaimed:
    """Stands in for the run of a task that executes without one."""

    id = job_name = ""
    attempt = 0


@shared_task(name="chaos.plain", bind=True)
def plain(self, seconds, fail_attempts):
    fails = self.request.retries < fail_attempts
    work(current_run.get() or _Unclaimed, seconds, fails=fails)
    if fails:
        # A countdown would be Celery's to keep, by the clock of whichever worker.
        raise self.retry(countdown=0)
