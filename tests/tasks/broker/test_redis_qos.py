"""Messages that a worker could not acknowledge in Redis."""

import pytest
from kombu import Connection
from kombu.transport import redis
from redis.exceptions import ConnectionError as RedisConnectionError

from steadybeat.tasks.broker import redis_qos
from tests.support.own_servers import OwnRedis


@pytest.fixture
def server():
    with OwnRedis() as server:
        yield server


@pytest.fixture
def connection(monkeypatch, server):
    monkeypatch.setattr(redis.Channel, "QoS", redis.Channel.QoS)
    redis_qos.install()
    with Connection(server.url, transport_options={"global_keyprefix": "shop:"}) as connection:
        yield connection


@pytest.mark.parametrize(("is_taken_by_another", "queued"), [(False, 1), (True, 0)])
def test_one_is_requeued_unless_another_worker_has_it_by_now(server, connection, is_taken_by_another, queued):
    lost, other, new = (connection.channel() for _ in range(3))
    connection.Producer(new).publish({}, routing_key="work")
    message = lost.basic_get("work")
    if is_taken_by_another:
        lost.qos.restore_unacked()
        assert other.basic_get("work")
    new.qos.restore_left(message)
    assert server.client().llen("shop:work") == queued


@pytest.mark.parametrize(("ending", "copies"), [("ack", 0), ("ack in a batch", 0), ("reject", 0), ("requeue", 1)])
def test_one_frees_its_place_and_is_kept_only_if_it_was_to_be_requeued(server, connection, ending, copies):
    channel = connection.channel()
    channel.basic_qos(prefetch_count=1)
    connection.Producer(channel).publish({}, routing_key="work")
    message = channel.basic_get("work")
    assert not channel.qos.can_consume()
    if ending == "ack in a batch":
        channel.qos.expect_acks([message])
    server.client().save()
    server.kill()
    with pytest.raises(RedisConnectionError):
        getattr(message, ending.split()[0])()
    assert channel.qos.can_consume()

    server.start()
    assert server.client().hlen("shop:unacked") == 1
    channel.qos.restore_visible()
    assert server.client().hlen("shop:unacked") == server.client().zcard("shop:unacked_index") == copies
