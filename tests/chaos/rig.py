"""The platform under test: its servers, its processes, and a record of what was done to them."""

import re
import shutil
import signal
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil
from django.db import connections

from steadybeat.executors.loading import register_executors
from steadybeat.ledger.models import Origin
from tests.chaos import brokers, gathering, rude_bodies, workload
from tests.chaos.evidence import Evidence, Fault
from tests.support import databases, engine, servers
from tests.support.cluster import LEASE_SECONDS, STACKS, Cluster
from tests.support.own_servers import OwnMariaDB, OwnPostgres
from tests.support.receivers import HttpReceiver
from tests.support.up import wait_for_line
from tests.support.waiting import wait_for

START_SECONDS = 120
STOP_SECONDS = 30
"""As long as an orchestrator waits before it kills."""
_SERVERS = {"postgres": OwnPostgres, "mariadb": OwnMariaDB, "redis": brokers.Redis, "rabbitmq": brokers.RabbitMQ}


class Rig(ExitStack):
    """Each process has a post, such as "worker 1", which its replacement takes over."""

    concurrency = 6
    """Enough for one worker to carry the workload while the other is full."""
    backlog = 200
    """How many runs the deepest backlog has."""
    callers = 1
    """How many processes enqueue at once."""

    def __init__(self, folder, stack, *, size=2, lease=LEASE_SECONDS, jobs=None, sabotage="", home=None):
        super().__init__()
        self.folder, self.stack, self.lease = folder, stack, lease
        self.is_embedded = stack == "embedded"
        self.home = home or folder / "home"
        self.jobs = dict(jobs or workload.JOBS)
        self.enqueued = self.jobs.keys() & workload.ENQUEUED.keys()
        self.first_schedules = {name: definition["schedule"] for name, definition in self.jobs.items()}
        self.beats, self.workers = ([f"{role} {n + 1}" for n in range(size)] for role in ("beat", "worker"))
        self.processes, self.faults, self.mishaps, self.edits = {}, [], [], []
        self.requests, self.main_pids = [], {}
        self.rerouted, self.passing_locks = defaultdict(list), defaultdict(list)
        """By job, as the evidence has them."""
        self.turns = defaultdict(threading.RLock)
        """By target, which suffers one fault at a time."""
        self._sabotage = sabotage
        self._ready = set()
        self._spawning = threading.Lock()

    def start(self):
        self.channel = self.enter_context(HttpReceiver())
        self.home.mkdir(exist_ok=True)
        if self.is_embedded:
            self.database, self.broker = None, brokers.Files(self.home)
        else:
            self.database, self.broker = (self._start_server(name) for name in STACKS[self.stack])
        url = f"sqlite:///{self.home}/ledger.sqlite3" if self.is_embedded else self.database.url
        modules = ["workload", "rude_bodies", "tripwires", *(["sabotage"] if self._sabotage else [])]
        self.cluster = Cluster(self.folder, "" if self.is_embedded else url)
        self.callback(connections.close_all)
        self.callback(self.cluster.close)
        self.cluster.env |= {
            "STEADYBEAT_HOME": str(self.home),
            "STEADYBEAT_BROKER_URL": self.broker.url,
            "STEADYBEAT_MODULES": ",".join(f"tests.chaos.{name}" for name in modules),
            "STEADYBEAT_LEASE_SECONDS": str(self.lease),
            "STEADYBEAT_ALERT_URLS": self.channel.url,
            "STEADYBEAT_ALERT_GATHER_SECONDS": "0",
            "STEADYBEAT_ALERT_DIGEST_SECONDS": "0",
            "STEADYBEAT_ALERT_PLATFORM_SECONDS": "2",
            "STEADYBEAT_ALERT_RECOVER_AFTER": "1s",
            "TEST_SABOTAGE": self._sabotage,
        }
        databases.migrate(url)
        gathering.keep_pruned_rows()
        gathering.make_callers_table()
        register_executors([workload, rude_bodies])
        command = ["-m", "tests.chaos.caller", str(self.callers)]
        self.caller = self.cluster.spawn(*command, label="caller") if self.enqueued else None
        self.launch(*self.beats, *self.workers)
        if self.caller:
            wait_for_line(self.caller, " is ready")
        for name in self.jobs:
            self.define(name)
        return self

    @property
    def allowance(self):
        return Evidence(self.lease, end=0).allowance

    @property
    def queues(self):
        return [self.cluster.queue, workload.SECOND_QUEUE, workload.FIRST_WORKERS_QUEUE]

    def define(self, name):
        # Only the console's jobs can be deleted.
        engine.define(name, origin=Origin.CONSOLE if name == "recreated" else Origin.FILE, **self.jobs[name])

    @contextmanager
    def calling(self, seed):
        """Meanwhile, application code enqueues."""
        (flag := self.folder / "calling").write_text(str(seed))
        yield
        flag.unlink()

    def launch(self, *posts, skew=0):
        """Start processes, and wait until they are ready."""
        env = {"LD_PRELOAD": str(self._skewed_clock), "TEST_CLOCK_SKEW": str(skew)} if skew else {}
        for post in posts:
            self._spawn(post, env)
        for post in posts:
            wait_for(lambda post=post: self._is_ready(post, env), START_SECONDS)
            self._ready.add(self.processes[post])

    def family(self, post):
        """The ids of a post's process and, after it, of its pool's children."""
        main = self.processes[post].pid
        with suppress(psutil.Error):
            return [main, *sorted(child.pid for child in psutil.Process(main).children())]
        return [main]

    def is_up(self, post):
        return self.processes[post] in self._ready

    def kill(self, post):
        self.cluster.kill(self.processes[post])

    def stop(self, post):
        """Returns the processes that had to be killed in the end."""
        process = self.processes[post]
        process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
            return []
        family = self.family(post)
        self.kill(post)
        return family

    def notice_exit(self, post):
        """Outside a fault, no process may end."""
        if (process := self.processes[post]).poll() is not None:
            self.mishaps.append(f"{post} exited by itself with {process.returncode}; see {process.log_path}")
            self.launch(post)

    def notice_exit_unless_struck(self, post):
        if self.turns[post].acquire(blocking=False):
            try:
                self.notice_exit(post)
            finally:
                self.turns[post].release()

    def notice_crashes(self):
        """Also those of processes that a fault was about to end anyway."""
        for process in self.cluster.processes:
            if crash := re.search("Unrecoverable error.*|Exception in thread.*", process.log_path.read_text()):
                self.mishaps.append(f"{crash[0]}; see {process.log_path}")

    @contextmanager
    def fault(self, kind, target, **facts):
        with self.turns[target]:
            if target in self.processes:
                self.notice_exit(target)
            self.faults.append(fault := Fault(kind, target, time.time(), **facts))
            yield fault
            fault.end = time.time()

    def _start_server(self, name):
        server = self.enter_context(_SERVERS[name]())
        self.callback(lambda: (self.folder / f"{name}.log").write_text(server.log()))
        return server

    def _spawn(self, post, env):
        with self._spawning:
            if post in self.beats:
                self.processes[post] = self.cluster.start_beat(env=env, wait=False)
            else:
                # The broker is the rig's own, so its workers may talk to each other as they do in production.
                name = f"worker{len(self.cluster.processes)}@chaos"
                options = ["-l", "info", "-c", str(self.concurrency), "-n", name]
                options += ["-Q", ",".join(self.queues if post == self.workers[0] else self.queues[:-1])]
                command = ["-m", "celery", "-A", "steadybeat", "worker", *options]
                self.processes[post] = self.cluster.spawn(*command, label="worker", env=env)
                self.main_pids[name] = self.processes[post].pid

    def _is_ready(self, post, env):
        process = self.processes[post]
        has_exited, log = process.poll() is not None, process.log_path.read_text()
        if has_exited and " is ready" not in log and (self.is_embedded or servers.is_listening(self.database.port)):
            # It may refuse to start without its database, but not with a traceback.
            if not any(
                f"steadybeat: cannot {what}" in log for what in ("reach the database", "read django-celery-beat")
            ):
                self.mishaps.append(f"{post} failed to start; see {process.log_path}")
            self._spawn(post, env)
        return " is ready" in log

    @cached_property
    def _skewed_clock(self):
        compiler = shutil.which("cc") or servers.missing("a C compiler")
        library, source = self.folder / "skewed_clock.so", Path(__file__).with_name("skewed_clock.c")
        subprocess.run([compiler, "-shared", "-fPIC", "-o", library, source], check=True)
        return library
