"""Hosts with other drivers, broker options, serializers and logging. Each cluster proves several of them."""

import importlib.util
import json
import re
import signal
import subprocess
import sys

import pytest
import redis

from steadybeat.ledger import nodes, operations
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node, NodeKind, Run
from tests.projects import bodies
from tests.support import engine, postgres, servers
from tests.support.own_servers import OwnRedis, OwnServer
from tests.support.waiting import wait_for

HOST = "tests.hosts.connected_host"


def need(*modules):
    for module in modules:
        if not importlib.util.find_spec(module):
            servers.missing(module)


def configure(cluster, celery=None, **host):
    cluster.load(bodies)
    host["celery"] = celery or {}
    cluster.env |= {"DJANGO_SETTINGS_MODULE": HOST, "STEADYBEAT_CELERY_APP": HOST, "HOST": json.dumps(host)}


def start(cluster, *options):
    """With `steadybeat worker`, which looks at the servers before it forks."""
    name = f"worker@{cluster.queue}"
    alone = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    worker = cluster.spawn("-m", "steadybeat", "worker", "-n", name, "-c", "1", *alone, *options, label="worker")
    beat = cluster.start_beat(app=HOST)
    wait_for(lambda: worker.poll() is not None or len(cluster.witnessed("ready")) == 2)
    assert worker.poll() is None
    return beat, worker


def run(name, executor="noop", settings=None, **policy):
    engine.define(name, executor=executor, settings=settings or {}, **policy)
    return operations.run_now(name, actor="test")


def every_kind_of_work_succeeds(cluster):
    engine.define("scheduled", "delay 0.2s")
    runs = [
        run("mapped", "tree", {"width": 1}),
        run("broadcast", "whoami", broadcast=True),
        run("locked", "probe", locks=["books"]),
        run("plain", "celery:host.chore"),
    ]
    assert [cluster.wait_for_end(each).status for each in runs] == ["succeeded"] * len(runs)
    cluster.wait_for_runs("scheduled", 2, status="succeeded")
    operations.pause("scheduled", actor="test")
    assert "Traceback" not in cluster.logs()


def what_the_worker_saw(cluster, worker):
    return cluster.witnessed("ready", pid=worker.pid)[0]


@pytest.mark.stacks("redis")
def test_psycopg2_a_key_prefix_signed_messages_and_disabled_loggers(cluster, tmp_path, monkeypatch):
    need("psycopg2", "cryptography")
    key, certificate = tmp_path / "host.key", tmp_path / "host.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=host"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    celery = {
        "broker_transport_options": {"global_keyprefix": "{shop}:", "sep": ":", "priority_steps": list(range(10))},
        "task_default_priority": 5,
        "task_serializer": "auth",
        "accept_content": ["auth"],
        "security_key": str(key),
        "security_certificate": str(certificate),
        "security_cert_store": str(certificate),
    }
    configure(cluster, celery, driver="psycopg2")
    with OwnRedis() as server:
        cluster.env["STEADYBEAT_BROKER_URL"] = server.url
        beat, worker = start(cluster)
        every_kind_of_work_succeeds(cluster)

        # The full worker returns what it took, and the runs outwait the first searches for lost messages.
        run("blocker", "probe", {"gate": "end"})
        wait_for(lambda: cluster.witnessed(job="blocker"))
        waiting = [run(f"waiting-{number}") for number in range(3)] + [run("plain", "celery:host.chore")]
        checked = cluster.command("check").stdout
        looked_by = database.now() + nodes.lease() / 4
        wait_for(lambda: Node.objects.filter(role=NodeKind.BEAT, seen_at__gt=looked_by).exists())
        wait_for(lambda: Node.objects.get(role=NodeKind.BEAT).queue_depths[cluster.queue] >= 4)
        assert set(Run.objects.filter(pk__in=[each.pk for each in waiting]).values_list("stage", "sends")) == {
            ("sent", 1)
        }
        cluster.open_gate("end")
        assert {cluster.wait_for_end(each).status for each in waiting} == {"succeeded"}
        with redis.Redis.from_url(server.url) as client:
            assert all(key.startswith(b"{shop}:") for key in client.scan_iter())

    assert "warning" not in checked
    assert "a warning in Service" in beat.log_path.read_text()
    assert "a warning in Consumer" in worker.log_path.read_text()
    assert "a warning in a task" in worker.log_path.read_text()
    assert cluster.witnessed("chore")[0]["is_disabled"]


@pytest.mark.parametrize("vendor", ["mariadb"])
@pytest.mark.stacks("rabbitmq")
def test_pymysql_with_an_init_command_and_a_closed_list_of_quorum_queues_that_take_only_pickle(cluster):
    need("pymysql")
    queues = [cluster.queue, cluster.other_queue("unserved")]
    celery = {"task_serializer": "pickle", "accept_content": ["pickle"], "task_create_missing_queues": False}
    options = {"init_command": "SET sql_mode = 'STRICT_TRANS_TABLES';", "isolation_level": "repeatable read"}
    configure(cluster, celery, driver="pymysql", database={"OPTIONS": options}, quorum_queues=queues)
    _, worker = start(cluster, "-Q", cluster.queue)
    unlisted = run("unlisted", queue="nowhere")
    every_kind_of_work_succeeds(cluster)

    assert what_the_worker_saw(cluster, worker)["queues"] == queues
    assert '"nowhere" is not in task_queues' in cluster.wait_for_end(unlisted).reason
    checked = cluster.command("check", check=False).stdout
    [failure] = re.findall("(?m)^failed .*", checked)
    assert 'job "unlisted": the queue "nowhere" is not in task_queues' in failure


class Moto(OwnServer):
    def start(self):
        self.url = f"http://127.0.0.1:{self.port}"
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        self._launch(command, lambda: servers.is_listening(self.port))


@pytest.fixture
def sqs(cluster, monkeypatch):
    """A stand-in on loopback, to which the cluster is pointed."""
    need("moto", "boto3")
    import boto3

    made_up = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    made_up |= {"AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in made_up.items():
        monkeypatch.setenv(name, value)
    with Moto() as moto:
        cluster.env |= made_up | {"AWS_ENDPOINT_URL": moto.url}
        cluster.env["STEADYBEAT_BROKER_URL"] = f"sqs://test:test@127.0.0.1:{moto.port}"
        moto.client = boto3.client("sqs", endpoint_url=moto.url)
        yield moto


@pytest.mark.parametrize("is_predefined", [True, False], ids=["predefined queues", "any queues"])
@pytest.mark.stacks("redis")
def test_sqs_keeps_its_list_of_queues(cluster, sqs, is_predefined):
    url = sqs.client.create_queue(QueueName=cluster.queue)["QueueUrl"]
    options = {"region": "us-east-1", "is_secure": False, "wait_time_seconds": 1, "polling_interval": 0.05}
    if is_predefined:
        options["predefined_queues"] = {cluster.queue: {"url": url}, "deleted": {"url": f"{url}-deleted"}}
    configure(cluster, {"broker_transport_options": options})
    _, worker = start(cluster)
    every_kind_of_work_succeeds(cluster)

    engine.define("elsewhere", executor="celery:host.chore", queue="unknown")
    engine.define("stale", queue="deleted")
    checked = cluster.command("check", check=False).stdout
    assert re.search("warning +broker +this broker cannot show that it has lost a message", checked)
    assert sqs.client.list_queues()["QueueUrls"] == [url]
    assert what_the_worker_saw(cluster, worker)["queues"] == [cluster.queue]
    if not is_predefined:
        return

    assert 'job "elsewhere": the queue "unknown" is not in the transport option predefined_queues' in checked
    assert 'job "stale": SQS does not answer for the queue "deleted"' in checked
    assert "predefined_queues" in cluster.wait_for_end(run("refused", queue="unknown")).reason
    assert cluster.wait_for_end(operations.run_now("stale", actor="test")).status == "failed"
    sqs.signal_all(signal.SIGSTOP)
    waiting = run("during an outage")
    wait_for(lambda: Node.objects.get(role=NodeKind.BEAT).broker_down_since, timeout=30)
    sqs.signal_all(signal.SIGCONT)
    assert cluster.wait_for_end(waiting).status == "succeeded"


@pytest.mark.stacks("redis")
def test_psycopg_with_a_pool_server_side_binding_and_serializable_transactions(cluster):
    if postgres.driver.__name__ != "psycopg":
        pytest.skip("these are options of psycopg 3")
    need("psycopg_pool")
    options = {"pool": {"min_size": 1}, "server_side_binding": True, "isolation_level": 4}
    options["options"] = "-c default_transaction_isolation=serializable -c statement_timeout=20s"
    configure(cluster, database={"OPTIONS": options, "TIME_ZONE": "Europe/Berlin"})
    _, worker = start(cluster)
    every_kind_of_work_succeeds(cluster)

    assert not what_the_worker_saw(cluster, worker)["pools"]
    assert "warning" not in cluster.command("check").stdout


@pytest.mark.parametrize(
    "engine_name", ["django_prometheus.db.backends.postgresql", "django_tenants.postgresql_backend"]
)
@pytest.mark.stacks("redis")
def test_an_engine_that_wraps_django_s_can_fire_and_claim(cluster, engine_name):
    need(engine_name.partition(".")[0])
    configure(cluster, database={"ENGINE": engine_name}, django={"TENANT_MODEL": "auth.Group"})
    assert re.search("ok +database", cluster.command("check").stdout)
