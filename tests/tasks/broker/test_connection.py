"""Queue depths, executors' messages and lost messages under a project's broker settings."""

import re
import uuid

import pytest
from celery import Celery
from kombu import Exchange, Queue
from kombu.transport import redis, virtual

from steadybeat.cli.checks.broker import findings
from steadybeat.config import ConfigError
from steadybeat.ledger import nodes
from steadybeat.ledger.models import Node, NodeKind
from steadybeat.ledger.runs import leases, outbox
from steadybeat.ledger.upkeep import resending
from steadybeat.tasks import preflight
from steadybeat.tasks.broker import messages
from steadybeat.tasks.broker.connection import BrokerLink, is_fully_supported
from steadybeat.tasks.broker.publisher import Publisher
from steadybeat.tasks.compat import kombu
from tests.support import engine, servers
from tests.support.commands import steadybeat


def app_with(url="memory://", **settings):
    app = Celery(broker=url, set_as_current=False, fixups=[])
    app.conf.update(task_default_queue=f"steadybeat-test-{uuid.uuid4().hex}", **settings)
    return app


def send(app, name="job", **fields):
    engine.define(name, **fields)
    engine.run_now(name)
    Publisher(app).send(outbox.take_due())
    return engine.runs(name)[-1]


@pytest.mark.parametrize(
    "options",
    [{"global_keyprefix": "shop:"}, {"global_keyprefix": "{shop}", "sep": ":", "priority_steps": list(range(10))}],
)
def test_redis_queues_are_counted_and_purged_under_a_key_prefix(options):
    app = app_with(servers.url_of("redis"), broker_transport_options=options)
    link = BrokerLink(app)
    queue = app.conf.task_default_queue
    for priority in (0, 4, 9):
        link.producer.publish("", routing_key=queue, priority=priority)
    assert link.depth(queue) == 3
    link.purge(queue)
    assert link.depth(queue) == 0


@pytest.mark.parametrize(
    ("settings", "content_type"),
    [
        ({"task_serializer": "pickle", "accept_content": ["pickle", "json"]}, "application/json"),
        ({"task_serializer": "pickle", "accept_content": ["pickle"]}, "application/x-python-serialize"),
        ({"accept_content": ["application/x-yaml"]}, "application/x-yaml"),
    ],
)
def test_a_message_is_written_in_a_form_that_workers_accept(db, settings, content_type):
    app = app_with(**settings)
    run = send(app)
    with app.connection_for_read() as connection:
        message = Queue(run.queue)(connection).get(accept=messages.accepted(app))
    assert (message.content_type, message.decode(), message.headers["id"]) == (content_type, [[], {}, {}], str(run.id))


def test_a_message_reaches_its_job_s_queue_alone_though_binding_keys_overlap(db):
    topic = Exchange(name := uuid.uuid4().hex, "topic")
    app = app_with(task_queues=[Queue(f"{name}-some", topic, "mail.#"), Queue(f"{name}-all", topic, "#")])
    link = BrokerLink(app)
    for queue in app.conf.task_queues:
        link.producer.maybe_declare(queue)
    send(app, queue=f"{name}-some")
    assert [link.depth(queue.name) for queue in app.conf.task_queues] == [1, 0]


@pytest.mark.parametrize("executor", ["noop", "celery:shop.task"])
def test_a_queue_that_the_project_does_not_allow_fails_its_run_and_is_no_outage(db, executor):
    app = app_with(servers.url_of("redis"), task_create_missing_queues=False, task_queues=[Queue("other")])
    run = send(app, executor=executor, queue="unlisted")
    assert run.status == "failed"
    assert "unlisted" in run.reason
    assert list(app.amqp.queues) == ["other"]


def wait_and_search(clock, leases, depth):
    """Returns what was sent again."""
    resent = []
    beat = Node(role=NodeKind.BEAT, name="beat")
    for _ in range(leases * 3):
        clock.set(clock.now + nodes.lease() / 3)
        nodes.report_alive(beat)
        resending.find_lost_messages(lambda queue: depth, resending.PlainResends.NONE, is_exact=False)
        resent += engine.tick()
    return resent


@pytest.mark.parametrize("depth", [0, None, 5])
def test_no_loss_is_inferred_from_a_depth_that_is_not_exact(clock, monkeypatch, depth):
    monkeypatch.setattr(resending, "NO_EVIDENCE_LEASES", 4)
    nodes.report_alive(Node(role=NodeKind.WORKER, name="worker"), queues=["default"])
    for name, executor in ("hint", "noop"), ("plain", "celery:shop.task"), ("overtaker", "noop"):
        engine.define(name, executor=executor)
        engine.run_now(name)
        engine.tick()
        clock.advance(seconds=3)
    engine.claim(engine.runs("overtaker")[0])

    assert wait_and_search(clock, 3, depth) == []
    assert wait_and_search(clock, 3, depth) == ([] if depth else engine.runs("hint"))
    assert [(run.status, run.sends) for run in engine.runs("plain")] == [("queued", 1)]


def test_a_message_that_died_with_a_worker_is_sent_again_whatever_the_depth(clock):
    engine.define()
    engine.run_now()
    [run] = engine.tick()
    leases.report_reserved([run.task_id], clock.now, uuid.uuid4())
    assert wait_and_search(clock, 3, depth=5) == [run]


def test_depths_are_not_exact_where_workers_read_from_another_address():
    assert is_fully_supported(app_with())
    assert not is_fully_supported(app_with(broker_read_url="memory://other"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"broker_read_url": f"redis://127.0.0.1:{servers.free_port()}"}, "workers cannot reach redis://"),
        ({"task_serializer": "unregistered", "accept_content": ["unregistered"]}, "no message fits"),
    ],
    ids=["read connection", "serializer"],
)
def test_check_fails_where_only_a_worker_would_notice(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        list(findings(app_with(**settings)))


def test_a_kombu_without_a_private_name_is_refused(db, monkeypatch):
    kombu.check()
    monkeypatch.delattr(redis.Channel, "_brpop_start")
    with pytest.raises(ConfigError, match=r"has no kombu\.transport\.redis\.Channel\._brpop_start"):
        preflight.check_transports(app_with("redis://"))
    monkeypatch.delattr(virtual.AbstractChannel, "_has_queue")
    assert re.search("failed +modules +kombu .* has no .*_has_queue", steadybeat("check", status=1).stdout)
