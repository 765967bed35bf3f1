"""pgqueuer, with its `durable` tables. Workers use asyncpg on uvloop, the fastest of its drivers."""

import json

import asyncpg
import psycopg
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager
from pgqueuer.db import SyncPsycopgDriver
from pgqueuer.queries import SyncQueries

from benchmarks.queues.steps import WARM_UP, calls_per_second, database_url, items, measured, wait_for_start


async def install():
    await (await _queries()).install()


def one_by_one(count):
    """Its blocking driver, on psycopg 3 as ours is."""
    with psycopg.connect(database_url(), autocommit=True) as connection:
        queries = SyncQueries(SyncPsycopgDriver(connection))
        return calls_per_second(lambda item: queries.enqueue("noop", _payload(item)), count)


async def one_by_one_awaited(count):
    """On asyncpg. Each call has committed before the next begins."""
    queries = await _queries()
    for item in items(WARM_UP):
        await queries.enqueue("noop", _payload(item))
    with measured(count) as result:
        for item in items(count):
            await queries.enqueue("noop", _payload(item))
    return result


async def many(count):
    """One statement, on asyncpg."""
    queries = await _queries()
    with measured(count) as result:
        await queries.enqueue(["noop"] * count, [_payload(item) for item in items(count)], [0] * count)
    return result


async def work(batch_size, is_pooled):
    """With a pool, it records outcomes while it claims. Nothing limits the jobs that it has in hand."""
    if is_pooled:
        manager = QueueManager(Queries(AsyncpgPoolDriver(await asyncpg.create_pool(database_url()))))
    else:
        manager = QueueManager(await _queries())

    @manager.entrypoint("noop")
    async def noop(job):
        pass

    wait_for_start()
    await manager.run(batch_size=batch_size)


async def _queries():
    return Queries(AsyncpgDriver(await asyncpg.connect(database_url())))


def _payload(item):
    return json.dumps(item).encode()
