"""Bodies that leave threads, processes and changed state behind. Each is a job's executor and a plain task."""

import asyncio
import contextvars
import ctypes
import decimal
import locale
import logging
import logging.config
import multiprocessing
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from celery import shared_task
from django.contrib.auth.models import Group
from django.db import connection, transaction
from django.dispatch import receiver
from django.utils import timezone, translation

from steadybeat import Executor, pools
from steadybeat.executors.ownership import active_run
from steadybeat.ledger import signals
from tests.support.executors import pass_gate, witness
from tests.support.processes import is_gone

logger = logging.getLogger("shop")
tenant = contextvars.ContextVar("tenant", default=None)
shared_pool = ThreadPoolExecutor(1)
FOLDER = Path(os.environ.get("TEST_FOLDER", ""))


class Rude(Executor):
    type = "rude"

    def do_execute(self, run):
        if "parts" in run.settings:
            return run.map("part", run.settings["parts"])
        return globals()[run.settings["does"]](run.job_name, run.settings.get("key"))

    def part(self, run, does):
        return [run.idempotency_key, globals()[does](run.job_name, None)]

    def reduce(self, run, results):
        return [result.output for result in results]


@shared_task(name="rude")
def rude(does, job, key=None):
    return globals()[does](job, key)


@receiver(signals.run_finished)
def _witness_what_is_alive(job, **_):
    """In the transaction that frees the job."""
    if FOLDER.name:
        started = [pid for path in FOLDER.glob(f"pids-{job.name}") for pid in map(int, path.read_text().split())]
        witness("freed", job=job.name, alive=[pid for pid in started if not is_gone(pid)])


def _started(job, *pids):
    with (FOLDER / f"pids-{job}").open("a") as file:
        file.write(" ".join(map(str, pids)) + " ")


def _start_processes(job):
    """A plain subprocess, one that hides as well as it can, and a fork that does."""
    hidden = subprocess.check_output(["sh", "-c", "setsid sleep 300 >/dev/null 2>&1 & echo $!"], env={})
    _started(job, subprocess.Popen(["sleep", "300"]).pid, int(hidden))
    if not (child := os.fork()):
        os.setsid()
        if grandchild := os.fork():
            _started(job, grandchild)
        else:
            time.sleep(300)
        os._exit(0)
    os.waitpid(child, 0)


def _hang(job):
    logger.warning("the last words")
    witness("hanging", job=job)
    time.sleep(300)


def hang_with_processes(job, key):
    _start_processes(job)
    _hang(job)


def hang_with_threads(job, key):
    _start_processes(job)
    _started(job, os.getpid())
    with ThreadPoolExecutor(2) as pool:
        pool.submit(time.sleep, 300)
        _hang(job)


def hang_with_a_pool(job, key):
    _started(job, os.getpid())
    pools.run_async(time.sleep, 300)
    _hang(job)


def hang_and_swallow(job, key):
    _start_processes(job)
    _started(job, os.getpid())
    logger.warning("the last words")
    witness("hanging", job=job)
    while True:
        with suppress(BaseException):
            time.sleep(300)


def fail_with_threads(job, key):
    _started(job, os.getpid())
    ThreadPoolExecutor(2).submit(time.sleep, 300)
    raise ValueError("given up")


def fail_with_processes(job, key):
    _start_processes(job)
    raise ValueError("given up")


def fail_and_report_it(job, key):
    def report():
        while not active_run().cancelled:
            time.sleep(0.01)
        logger.warning("reported")

    threading.Thread(target=report).start()
    raise ValueError("given up")


def work_on_threads(job, key):
    def item(_):
        time.sleep(0.3)
        witness("item", job=job)

    def loop():
        while True:
            item(0)

    threading.Thread(target=loop).start()
    for number in range(1000):
        shared_pool.submit(item, number)
    witness("hanging", job=job)
    pass_gate("never")


def leave_things_running(job, key):
    def chatter():
        pass_gate("later")
        thread = threading.Thread(target=lambda: (logger.warning("left behind %s", key), print("left behind", key)))
        thread.start()
        thread.join()
        (FOLDER / "gate-thread").touch()

    threading.Thread(target=chatter).start()
    script = 'until [ -e gate-later ]; do sleep 0.05; done; echo "outlived $0"; touch gate-process'
    subprocess.Popen(["sh", "-c", script, key], cwd=FOLDER)
    shared_pool.submit(logger.warning, "pooled").result()


def meet_what_was_left(job, key):
    (FOLDER / "gate-later").touch()
    pass_gate("thread"), pass_gate("process")
    shared_pool.submit(logger.warning, "pooled %s", key).result()


def print_in_every_way(job, key):
    subprocess.run(["echo", "given", key], stdout=sys.stdout, check=True)
    os.system(f"echo inherited {key} >&2")
    for letter in f"raw {key}\n":
        os.write(1, letter.encode())
    for byte in f"bytes é {key}\n".encode():
        sys.stdout.buffer.write(bytes([byte]))
        sys.stdout.flush()
    print("error", key, file=sys.stderr)
    ctypes.CDLL(None).printf(f"C {key}\n".encode())


def give_the_key_away(job, key):
    subprocess.run(["echo", key], stdout=sys.stdout, check=True)
    raise ValueError(repr(key.encode()))


def fork(job, key):
    codes = []
    for end in (lambda: sys.exit(0), lambda: sys.exit(7), lambda: 1 / 0, lambda: None):
        if not (child := os.fork()):
            print("from a fork")
            return end()
        codes.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    return codes


def use_process_pools(job, key):
    with multiprocessing.Pool(2) as pool, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as spawned:
        return [*pool.map(abs, [-1, -2]), spawned.submit(abs, -3).result()]


def exit_well(job, key):
    sys.exit(0)


def exit_badly(job, key):
    sys.exit(3)


def change_everything(job, key):
    os.chdir("/")
    os.umask(0o777)
    os.environ.update(TZ="Asia/Tokyo", TENANT="acme")
    time.tzset()
    locale.setlocale(locale.LC_ALL, "C")
    socket.setdefaulttimeout(7)
    sys.path.insert(0, "/nowhere")
    sys.setrecursionlimit(5000)
    warnings.simplefilter("error", FutureWarning)
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.alarm(1000)
    resource.setrlimit(resource.RLIMIT_NOFILE, (300, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    decimal.getcontext().prec = 3
    random.seed(1)
    tenant.set("acme")
    translation.activate("de")
    timezone.activate("Asia/Tokyo")
    asyncio.run(asyncio.sleep(0))
    logging.basicConfig(force=True)
    logging.config.dictConfig({"version": 1, "loggers": {"new": {"level": "ERROR"}}})
    logging.disable()
    sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    transaction.atomic().__enter__()
    Group.objects.create(name="never committed")
    return os.getpid()


def look_around(job, key):
    logger.warning("logged")
    print("printed")
    os.umask(umask := os.umask(0))
    seen = {
        "pid": os.getpid(),
        "cwd": Path.cwd(),
        "umask": umask,
        "env": os.environ.get("TENANT"),
        "zone": time.strftime("%Z"),
        "locale": locale.setlocale(locale.LC_ALL),
        "socket": socket.getdefaulttimeout(),
        "path": "/nowhere" in sys.path,
        "recursion": sys.getrecursionlimit(),
        "warnings": [each for each in warnings.filters if each[2] is FutureWarning],
        "signal": signal.getsignal(signal.SIGALRM),
        "alarm": signal.getitimer(signal.ITIMER_REAL)[0] > 0,
        "files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "decimal": decimal.getcontext().prec,
        "seeded": random.getstate() == random.Random(1).getstate(),
        "variable": tenant.get(),
        "language": translation.get_language(),
        "active zone": timezone.get_current_timezone_name(),
        "level": logging.getLogger("new").level,
        "transaction": [connection.in_atomic_block, Group.objects.count()],
        "nice": os.nice(0),
    }
    with suppress(RuntimeError):
        seen["loop"] = asyncio.get_event_loop().is_closed()
    return {name: str(value) for name, value in seen.items()}


def lower_priority(job, key):
    os.nice(1)


def import_lazily(job, key):
    os.environ["TENANT"] = "acme"
    sys.path.insert(0, "/nowhere")
    import lazy_library  # noqa: F401

    level = logging.getLogger("lazy_library").level
    return [
        "/vendored" in sys.path,
        os.environ.get("LAZY"),
        level,
        any(each[2] is BytesWarning and each[0] == "error" for each in warnings.filters),
    ]
