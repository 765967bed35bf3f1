"""A real prefork pool on a real event loop. The test writes to a process's result pipe, so it can stop halfway."""

import os
import pickle
import struct
from io import BytesIO
from types import SimpleNamespace

import pytest
from billiard.pool import READY
from celery.concurrency.asynpool import AsynPool
from kombu.asynchronous import Hub

from steadybeat.tasks.compat import pools
from tests.support.waiting import wait_for


class Pool:
    def __init__(self):
        self.hub = Hub()
        self.pool = AsynPool(1, threads=False)
        pools.reap_exiting_processes_on_reconnect(self.pool)
        self.messages = []
        handle = self.pool._result_handler.on_state_change
        self.pool._result_handler.on_state_change = lambda message: (self.messages.append(message), handle(message))
        (self.process,) = self.pool._pool
        self.consumer = SimpleNamespace(pool=SimpleNamespace(_pool=self.pool))

    def connect(self):
        pools.keep_half_read_results(self.consumer)
        self.pool.register_with_event_loop(self.hub)

    def turn(self):
        for descriptor, read in pools.result_readers(self.consumer).items():
            if descriptor not in self.hub.readers:
                self.hub.add_reader(descriptor, read, descriptor)
        self.hub.call_later(0.01, int)  # Ends the poll.
        next(self.hub.create_loop())

    def wait_for_messages(self, count):
        wait_for(lambda: self.turn() or len(self.messages) == count)

    def write(self, data):
        os.write(self.process.outq._writer.fileno(), data)


def result(size):
    message = (READY, (-1, None, (True, "x" * size), None))
    pickle.dump(message, body := BytesIO(), protocol=4)
    return message, struct.pack("!i", body.tell()) + body.getvalue()


@pytest.fixture
def pool():
    pool = Pool()
    pool.connect()
    pool.wait_for_messages(1)  # The process says that it is up.
    yield pool
    for process in pool.pool._pool:
        os.kill(process.pid, 9)
    pool.pool.terminate()
    pool.hub.close()


@pytest.mark.parametrize("read", [4, 100])
def test_a_result_that_is_half_read_when_the_broker_is_lost_still_arrives(pool, read):
    message, data = result(20_000)
    pool.write(data[:read])
    pool.turn()
    pool.hub.reset()
    pool.connect()
    pool.write(data[read:] + data)
    pool.wait_for_messages(3)
    assert pool.messages[1:] == [message, message]


@pytest.mark.parametrize("loses_broker", [True, False])
def test_a_process_that_dies_within_a_result_leaves_its_pipe_fit_for_the_next(pool, loses_broker):
    _, data = result(70_000)
    pool.write(data[:4])
    pool.turn()
    if loses_broker:
        pool.hub.reset()
    pool.write(data[4:1000])
    os.kill(pool.process.pid, 9)
    wait_for(lambda: pool.pool.maintain_pool() or pool.process not in pool.pool._pool)
    pool.connect()
    pool.wait_for_messages(2)
    assert pool.messages[1][1] == (pool.pool._pool[0].pid,)


def test_a_process_that_is_exiting_when_the_broker_is_lost_is_replaced(pool):
    pool.pool._event_process_exit(pool.hub, pool.process)  # The pool may hear of an exit before it can reap.
    os.kill(pool.process.pid, 9)
    pool.hub.reset()
    pool.connect()
    pool.wait_for_messages(2)
    assert pool.messages[1][1] == (pool.pool._pool[0].pid,)
