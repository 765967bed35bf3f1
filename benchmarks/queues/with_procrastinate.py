"""procrastinate, on psycopg 3. Callers use its blocking connector, and workers its async one with an async task."""

from itertools import islice

import procrastinate

from benchmarks.queues.steps import calls_per_second, database_url, items, measured, wait_for_start

app = procrastinate.App(connector=procrastinate.SyncPsycopgConnector(conninfo=database_url()))


@app.task(name="noop")
async def noop(number, tenant):
    pass


def install():
    with app.open():
        app.schema_manager.apply_schema()


def one_by_one(count):
    with app.open():
        deferrer = noop.configure()
        return calls_per_second(lambda item: deferrer.defer(**item), count)


def many(count, batch=1000):
    """Each batch is one statement, and commits by itself."""
    with app.open(), measured(count) as result:
        rest = items(count)
        while some := list(islice(rest, batch)):
            noop.batch_defer(*some)
    return result


async def work(concurrency):
    """It always claims one job at a time. With more `concurrency`, it records outcomes while it claims."""
    with app.replace_connector(procrastinate.PsycopgConnector(conninfo=database_url(), max_size=concurrency + 2)):
        async with app.open_async():
            wait_for_start()
            await app.run_worker_async(concurrency=concurrency)
