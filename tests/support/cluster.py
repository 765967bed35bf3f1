"""Real beat and worker processes, on a database and a queue of their own."""

import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
from kombu import Connection

from steadybeat.ledger.models import Node, NodeKind
from tests.support import engine, servers
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
LEASE_SECONDS = 6
"""Short enough for quick tests, long enough for a machine that runs several at once."""

STACKS = {
    "embedded": ("sqlite", None),
    "redis": ("postgres", "redis"),
    "rabbitmq": ("postgres", "rabbitmq"),
    "mariadb": ("mariadb", "redis"),
}


class Cluster:
    """Change `env` before starting anything. This process's Django reads the same database."""

    def __init__(self, folder, database_url, broker=None):
        self.folder = folder
        self.queue = f"steadybeat-test-{uuid.uuid4().hex[:12]}"
        self.queues = {self.queue}
        self.processes = []
        self._shared_broker = broker and servers.url_of(broker)
        inherited = {
            key: value for key, value in os.environ.items() if not key.startswith(("STEADYBEAT_", "SENTRY_", "DJANGO_"))
        }
        self.env = inherited | {
            "PYTHONPATH": f"{ROOT}{os.pathsep}{folder}",
            "PYTHONUNBUFFERED": "1",
            "C_FORCE_ROOT": "1",
            "TEST_FOLDER": str(folder),
            "STEADYBEAT_HOME": str(folder / "home"),
            "STEADYBEAT_DATABASE_URL": database_url,
            "STEADYBEAT_BROKER_URL": self._shared_broker or "",
            "STEADYBEAT_QUEUE": self.queue,
            "STEADYBEAT_LEASE_SECONDS": str(LEASE_SECONDS),
            "STEADYBEAT_MODULES": "tests.support.executors",
        }

    def load(self, module):
        """Have the processes, and this one, load a module's executors."""
        from steadybeat.executors.loading import register_executors

        register_executors([module])
        self.env["STEADYBEAT_MODULES"] += f",{module.__name__}"

    def other_queue(self, suffix):
        self.queues.add(name := f"{self.queue}-{suffix}")
        return name

    def spawn(self, *arguments, label="process", env=None):
        """Start `python ARGUMENTS`, with its output in `process.log_path`."""
        log_path = self.folder / f"{label}-{len(self.processes)}.log"
        with log_path.open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", *arguments],
                env=self.env | (env or {}),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        process.log_path = log_path
        self.processes.append(process)
        return process

    def start_beat(self, *options, app="steadybeat", env=None, wait=True):
        beat = self.spawn("-m", "celery", "-A", app, "beat", "-l", "info", *options, label="beat", env=env)
        if wait:
            self._wait_until_alive(beat, role=NodeKind.BEAT, name__endswith=f":{beat.pid}")
        return beat

    def start_worker(self, *options, concurrency=2, app="steadybeat", env=None, wait=True):
        name = f"worker{len(self.processes)}@{self.queue}"
        # Tests share brokers, so their workers must not talk to each other.
        alone = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
        arguments = ["-A", app, "worker", "-l", "info", "-n", name, "-c", str(concurrency), *alone, *options]
        worker = self.spawn("-m", "celery", *arguments, label="worker", env=env)
        worker.node_name = name
        if wait:
            self._wait_until_alive(worker, name=name)
        return worker

    def start(self, concurrency=2):
        """A beat and a worker."""
        worker = self.start_worker(concurrency=concurrency, wait=False)
        beat = self.start_beat()
        self._wait_until_alive(worker, name=worker.node_name)
        return beat, worker

    def command(self, *arguments, check=True, env=None):
        """Run the `steadybeat` command to its end."""
        done = subprocess.run(
            [sys.executable, "-P", "-m", "steadybeat", *map(str, arguments)],
            env=self.env | (env or {}),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def signal_all(self, process, number):
        """Signal a process and its children, as happens to a container."""
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)

    def kill(self, process):
        self.signal_all(process, signal.SIGKILL)
        process.wait()

    def open_gate(self, name):
        (self.folder / f"gate-{name}").touch()

    def witnessed(self, event="start", **facts):
        path = self.folder / "witness.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if entry.items() >= {"event": event, **facts}.items()]

    def wait_for_runs(self, name="job", count=1, **filters):
        """The job's matching runs, once there are enough."""
        return wait_for(lambda: len(found := engine.runs(name, **filters)) >= count and found)

    def wait_for_end(self, run):
        return wait_for(lambda: type(run).objects.filter(pk=run.pk).exclude(finished_at=None).first())

    def logs(self):
        return "".join(f"--- {p.log_path.name}\n{p.log_path.read_text(errors='replace')}" for p in self.processes)

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                for descendant in _descendants(process):
                    with suppress(psutil.Error):
                        descendant.kill()
            self.kill(process)
        if self._shared_broker:
            self._delete_queues()

    def _wait_until_alive(self, process, **facts):
        wait_for(lambda: process.poll() is not None or Node.objects.filter(**facts).exists())
        assert process.poll() is None, process.log_path.read_text()

    def _delete_queues(self):
        with Connection(self._shared_broker) as connection:
            channel = connection.default_channel
            for queue in self.queues | {node.own_queue for node in Node.objects.filter(role=NodeKind.WORKER)}:
                if connection.transport.driver_type == "redis":
                    bindings = f"_kombu.binding.{queue}", f"_kombu.binding_permanent.{queue}"
                    channel.client.delete(queue, *bindings, *channel.client.keys(f"{queue}\x06*"))
                else:
                    channel.queue_delete(queue)
                    channel.exchange_delete(queue)


def _descendants(process):
    try:
        return psutil.Process(process.pid).children(recursive=True)
    except psutil.Error:
        return []
