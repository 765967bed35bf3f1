"""Executors that use pools, which the worker's main process has used before it forks."""

import asyncio
import logging
import os

from steadybeat import Executor, pools
from steadybeat.executors.pools import pool
from tests.support.executors import witness

pools.create_pool("early", pools.fixed(1))


async def own_pid():
    logging.getLogger(__name__).info("from a coroutine")
    return os.getpid()


def pids():
    return pools.all_of(pools.run_async(own_pid), pools.run_async(os.getpid, pool="early")).get(60)


pids()


class Pooled(Executor):
    type = "pooled"

    def do_execute(self, run):
        async def linger():
            try:
                await asyncio.sleep(3600)
            finally:
                witness("unwound")

        pool.CLOSING_SECONDS = 0.2
        pools.run_async(linger)
        try:
            pools.run_job("other").get()
        except pools.DeadlockError:
            return pids()
