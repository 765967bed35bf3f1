"""DBOS, on SQLAlchemy and psycopg 3, blocking. A job is a workflow without steps, the least that it can record."""

import os
import threading

from dbos import DBOS, DBOSClient

from benchmarks.queues.steps import calls_per_second, database_url, items, wait_for_start

_OPTIONS = {"queue_name": "jobs", "workflow_name": "noop"}


@DBOS.workflow(name="noop")
def noop(item):
    pass


def install():
    _configure()
    DBOS.launch()
    DBOS.destroy()


def one_by_one(count):
    client = DBOSClient(system_database_url=database_url())
    return calls_per_second(lambda item: client.enqueue(_OPTIONS, item), count)


def many(count):
    client = DBOSClient(system_database_url=database_url())
    for item in items(count):
        client.enqueue(_OPTIONS, item)


def work(concurrency):
    """It claims as many at once as `concurrency` has room for. By default it would poll only once a second."""
    _configure()
    wait_for_start()
    DBOS.launch()
    DBOS.register_queue("jobs", worker_concurrency=concurrency, polling_interval_sec=0.01 if concurrency > 1 else 0.001)
    threading.Event().wait()


def _configure():
    DBOS(
        config={
            "name": "bench",
            "system_database_url": database_url(),
            "log_level": "WARNING",
            "application_version": "1",
            # Under one id, a worker that starts would recover the other's workflows.
            "executor_id": str(os.getpid()),
        }
    )
