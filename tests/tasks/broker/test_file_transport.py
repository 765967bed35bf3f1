"""The embedded broker: through kombu, and under a real worker."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from celery import Celery
from kombu import Connection, Exchange, Queue

from steadybeat.access import tokens
from steadybeat.access.roles import Role
from steadybeat.ledger import operations
from steadybeat.ledger.models import Run
from steadybeat.tasks.broker import file_store, file_transport
from steadybeat.tasks.broker.connection import BrokerLink
from tests.support import engine, servers
from tests.support.waiting import wait_for

TRANSPORT = "steadybeat.tasks.broker.file_transport:Transport"


def app_on(folder):
    settings = {"broker_transport": TRANSPORT, "broker_transport_options": {"folder": folder}}
    return Celery(set_as_current=False, fixups=[], changes=settings)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "home" / "broker"


@pytest.fixture
def connection(folder):
    with Connection(transport=TRANSPORT, transport_options={"folder": folder}) as connection:
        yield connection


def send(connection, queue, *bodies):
    for body in bodies:
        connection.Producer().publish(body, routing_key=queue, serializer="json")


def receive_all(connection, queue):
    return [message.payload for message in iter(lambda: connection.default_channel.basic_get(queue, True), None)]


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_backlog_is_listed_once_and_delivered_in_order(connection, folder, monkeypatch):
    send(connection, "work", *range(300))
    assert BrokerLink(app_on(folder)).depth("work") == 300
    listed = []
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))

    assert receive_all(connection, "work") == list(range(300))
    assert len(listed) == 2
    assert files_in(folder) == []


def test_racing_consumers_get_each_message_once(connection):
    send(connection, "work", *range(400))

    with ThreadPoolExecutor(4) as pool:
        shares = pool.map(lambda _: receive_all(connection.clone(), "work"), range(4))

    assert sorted(body for share in shares for body in share) == list(range(400))


def test_unacknowledged_message_returns_to_the_front(connection):
    send(connection, "work", 1, 2)
    with connection.channel() as channel:
        assert channel.basic_get("work").payload == 1

    assert receive_all(connection, "work") == [1, 2]


def test_any_name_is_a_queue_of_its_own(connection, folder):
    names = ["..", "../../out", "a/b", "a_b", "A_B", "x" * 1000, "nul\0", "очередь"]
    for name in names:
        send(connection, name, [name])

    assert {path.parents[2] for path in files_in(folder.parents[1])} == {folder / "queues"}
    assert [receive_all(connection, name) for name in names] == [[[name]] for name in names]


def test_damaged_messages_are_dropped(connection, folder):
    send(connection, "work", 1, 2, 3)
    first, second, _ = sorted(files_in(folder))
    first.write_bytes(b"")
    second.write_bytes(second.read_bytes().replace(b"properties", b"propertiez"))
    (first.parent / "0-stray").mkdir()

    assert receive_all(connection, "work") == [3]


def test_full_disk_is_an_outage_and_leaves_nothing(folder, monkeypatch):
    def write_in_part(path, *_, **__):
        Path(path).write_bytes(b"{")
        raise OSError(errno.ENOSPC, "No space left on device")

    link = BrokerLink(app_on(folder))
    link.producer.channel.queue_declare("work")
    monkeypatch.setattr(file_store, "open", write_in_part, raising=False)

    with pytest.raises(Exception, match="No space left") as raised:
        link.producer.publish({}, routing_key="work")

    assert link.is_outage(raised.value)
    assert files_in(folder) == []


def test_sweep_removes_only_what_dead_processes_have_left(connection, folder, monkeypatch):
    monkeypatch.setattr(file_transport, "AUTO_DELETE_SECONDS", 0)
    monkeypatch.setattr(file_store, "ABANDONED_SECONDS", 0)
    events = Exchange("events", type="fanout")
    Queue("durable", events)(connection).declare()
    connection.Consumer([Queue("alive", events, auto_delete=True)]).consume()
    Queue("patient", events, expires=600)(connection).declare()
    consumer = (
        "import kombu, sys\n"
        f"connection = kombu.Connection(transport={TRANSPORT!r}, transport_options={{'folder': {str(folder)!r}}})\n"
        "connection.Consumer([kombu.Queue('killed', kombu.Exchange('events', 'fanout'), expires=0.01)]).consume()\n"
        "print(flush=True); sys.stdin.read()"
    )

    def bound_after_sweep():
        connection.transport.store.sweep()
        return {queue for _, _, queue in connection.default_channel.get_table("events")}

    with subprocess.Popen([sys.executable, "-c", consumer], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        connection.Producer().publish({}, exchange=events)
        assert "killed" in bound_after_sweep()
        process.kill()
    (folder / "tmp" / "half-written").touch()

    wait_for(lambda: bound_after_sweep() == {"durable", "alive", "patient"} and not any((folder / "tmp").iterdir()))
    assert not list(folder.glob("queues/killed*"))


def test_burst_flows_and_a_full_worker_answers_ping_revoke_and_flower(cluster, folder):
    engine.define("burst", executor="probe", overlap="allow")
    engine.define("stuck", executor="probe", overlap="allow", settings={"gate": "never"})
    for _ in range(200):
        operations.run_now("burst", actor="test")
    cluster.start_beat()
    wait_for(lambda: BrokerLink(app_on(folder)).depth(cluster.queue) == 200)
    worker = cluster.spawn("-m", "steadybeat", "worker", "--concurrency=2", "--name=w@test", "--without-mingle")

    cluster.wait_for_runs("burst", 200, status="succeeded")
    starts = sorted(entry["at"] for entry in cluster.witnessed(job="burst"))
    # A loop that stalls does so for every batch, a hundred times here. A busy machine does so now and then.
    assert sum(later - earlier > 1 for earlier, later in pairwise(starts)) < 5

    port = servers.free_port()
    flower = cluster.spawn("-m", "celery", "-A", "steadybeat", "flower", "--address=127.0.0.1", f"--port={port}")
    for _ in range(3):
        operations.run_now("stuck", actor="test")
    first, _ = cluster.wait_for_runs("stuck", 2, status="running")
    control = app_on(folder).control
    assert control.ping(["w@test"], timeout=30) == [{"w@test": {"ok": "pong"}}]
    wait_for(lambda: servers.is_listening(port))
    login = {"Authorization": f"Bearer {tokens.create('scraper', Role.VIEWER, actor='test')}"}
    metrics = Request(f"http://127.0.0.1:{port}/metrics", headers=login)
    wait_for(lambda: b'flower_worker_online{worker="w@test"} 1' in urlopen(metrics).read())

    control.revoke(str(first.id), terminate=True, signal=signal.SIGKILL.name)

    assert cluster.wait_for_end(first).status == "cancelled"
    wait_for(lambda: Run.objects.filter(status="running").count() == 2)
    assert worker.poll() is flower.poll() is None
