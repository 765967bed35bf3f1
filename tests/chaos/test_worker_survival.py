"""Faults that the long run found to stop a worker, each on its own."""

import signal

import psutil
import pytest

from steadybeat.ledger import operations
from tests.projects import bodies
from tests.support import engine
from tests.support.own_servers import OwnRedis
from tests.support.up import wait_for_line
from tests.support.waiting import wait_for


def test_a_pool_child_that_freezes_or_dies_while_idle_is_replaced_and_work_goes_on(cluster):
    cluster.env["STEADYBEAT_LEASE_SECONDS"] = "2"
    engine.define(executor="probe", retry={"attempts": 5, "delay": 0})
    _, worker = cluster.start(concurrency=1)
    wait_for_line(worker, "is ready")
    [child] = psutil.Process(worker.pid).children()
    child.send_signal(signal.SIGSTOP)
    operations.run_now("job", actor="test")

    cluster.wait_for_runs(status="succeeded")
    assert not child.is_running()

    [idle] = psutil.Process(worker.pid).children()
    idle.kill()
    operations.run_now("job", actor="test")
    cluster.wait_for_runs(count=2, status="succeeded")


@pytest.mark.stacks("redis")
def test_a_worker_that_holds_a_message_outlives_a_restart_of_redis(cluster):
    with OwnRedis() as server:
        cluster.env["STEADYBEAT_BROKER_URL"] = server.url
        cluster.load(bodies)
        engine.define(executor="probe")
        engine.define("later", executor="celery:plain.add", settings={"args": [1, 2], "options": {"countdown": 600}})
        _, worker = cluster.start(concurrency=1)
        operations.run_now("later", actor="test")
        client = server.client()
        wait_for(lambda: client.hlen("unacked") and client.client_list("pubsub"))
        # The worst order: the connection for remote control breaks first, while the other waits for a task.
        worker.send_signal(signal.SIGSTOP)
        client.client_kill_filter(_type="pubsub")
        server.kill()
        worker.send_signal(signal.SIGCONT)
        wait_for_line(worker, "Cannot connect to redis")

        server.start()
        assert cluster.wait_for_end(operations.run_now("job", actor="test")).status == "succeeded"


@pytest.mark.stacks("redis")
def test_a_worker_outlives_losing_its_broker_while_a_pool_child_is_exiting(cluster):
    with OwnRedis() as server:
        cluster.env["STEADYBEAT_BROKER_URL"] = server.url
        cluster.load(bodies)
        engine.define(executor="probe")
        engine.define("lingering", executor="celery:plain.linger")
        _, worker = cluster.start(concurrency=2)
        operations.run_now("lingering", actor="test")
        [child] = wait_for(lambda: [each for each in psutil.Process(worker.pid).children() if each.name() == "sleep"])
        assert cluster.wait_for_end(operations.run_now("job", actor="test")).status == "succeeded"
        server.kill()
        wait_for_line(worker, "Cannot connect to redis")
        server.start()

        assert cluster.wait_for_end(operations.run_now("job", actor="test")).status == "succeeded"
        child.kill()
        cluster.wait_for_runs("lingering", status="lost")
        wait_for(lambda: not child.is_running() and len(psutil.Process(worker.pid).children()) == 2)


LOSES_ACKNOWLEDGEMENTS = """
import redis

execute = redis.client.Pipeline.execute

def execute_then_lose_answer(pipeline, *arguments):
    is_acknowledgement = any(command[0] == "HDEL" for command, _ in pipeline.command_stack)
    answer = execute(pipeline, *arguments)
    if is_acknowledgement:
        raise redis.ConnectionError("the answer was lost")
    return answer

redis.client.Pipeline.execute = execute_then_lose_answer
"""


@pytest.mark.stacks("redis")
def test_a_worker_goes_on_after_more_failed_acknowledgements_than_it_prefetches(cluster):
    (cluster.folder / "loses_acknowledgements.py").write_text(LOSES_ACKNOWLEDGEMENTS)
    cluster.load(bodies)
    cluster.env["STEADYBEAT_MODULES"] += ",loses_acknowledgements"
    engine.define(executor="celery:plain.add", settings={"args": [1, 2]})
    _, worker = cluster.start(concurrency=1)
    for _ in range(3):
        assert cluster.wait_for_end(operations.run_now("job", actor="test")).status == "succeeded"
    wait_for_line(worker, "Couldn't ack")


FAILS_TO_GREET = """
from celery import current_app
from celery.app.control import Inspect
from kombu.exceptions import OperationalError

current_app.conf.broker_connection_max_retries = 1
hello = Inspect.hello

def fail_once(*arguments, **options):
    Inspect.hello = hello
    raise OperationalError("the answer was lost")

Inspect.hello = fail_once
"""


@pytest.mark.stacks("redis")
def test_a_worker_outlives_a_failed_greeting_to_the_others_but_not_its_last_try_to_connect(cluster):
    with OwnRedis() as server:
        (cluster.folder / "fails_to_greet.py").write_text(FAILS_TO_GREET)
        cluster.env["STEADYBEAT_BROKER_URL"] = server.url
        env = {"STEADYBEAT_MODULES": f"{cluster.env['STEADYBEAT_MODULES']},fails_to_greet"}
        engine.define(executor="probe")
        cluster.start_beat()
        worker = cluster.spawn("-m", "celery", "-A", "steadybeat", "worker", "-c", "1", label="worker", env=env)
        wait_for_line(worker, "Connection to broker lost")
        assert cluster.wait_for_end(operations.run_now("job", actor="test")).status == "succeeded"

        server.kill()
        assert worker.wait(60) == 1
