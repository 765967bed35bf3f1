"""Executors and Celery tasks that misbehave, or use the run context, in ways that tests need."""

import asyncio
import logging
import os
import signal
import subprocess
import time

from celery import shared_task
from django.db import transaction

from steadybeat import Executor
from tests.support.executors import pass_gate, witness


class Chatty(Executor):
    type = "chatty"

    async def do_execute(self, run):
        run.note("from async code")
        logging.getLogger("shop").info("from logging")
        run.progress(1, 2)
        await asyncio.to_thread(pass_gate, "chatty")
        for _ in range(3000):
            run.note("x" * 1000)
        return {"nul": "\0", "last_success_at": run.last_success_at}


class RollsBack(Executor):
    type = "rolls-back"

    def do_execute(self, run):
        with transaction.atomic():
            run.note("inside the transaction")
            raise ValueError("rolled back")


class Stubborn(Executor):
    """`manner` says how it takes a request to stop."""

    type = "stubborn"

    def do_execute(self, run):
        manner = run.settings["manner"]
        detached = subprocess.check_output(["sh", "-c", "setsid sleep 300 >/dev/null & echo $!"])
        witness("start", job=run.job_name, subprocess=int(detached))
        if manner == "obliging":
            while not run.cancelled:
                time.sleep(0.02)
            os.kill(int(detached), signal.SIGKILL)
            return "stopped early"
        if manner == "holds the interpreter":
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)
            return sum(range(10**12))
        while True:
            try:
                time.sleep(300)
            except BaseException:
                if manner != "swallows":
                    raise


class Tree(Executor):
    """Maps three levels: `width` branches, each with two twigs, each with two leaves."""

    type = "tree"

    def do_execute(self, run):
        run.map("branches", (n for n in range(run.settings["width"])))
        if run.settings.get("fail_after_mapping"):
            raise RuntimeError("changed its mind")

    def branches(self, run, item):
        run.map("twigs", [[item, 0], [item, 1]])

    async def twigs(self, run, item):
        run.map("leaves", [[*item, 0], [*item, 1]])

    def leaves(self, run, item):
        witness("leaf", job=run.job_name, item=item, attempt=run.attempt)
        if item == run.settings.get("fail") and run.attempt <= run.settings.get("fail_attempts", 99):
            raise RuntimeError("a bad leaf")
        if item == run.settings.get("hang") or run.settings.get("hang") == "all":
            pass_gate(run.job_name)
        return 1

    async def reduce(self, run, results):
        witness("reduce", job=run.job_name)
        return sum(result.output for result in results if result.level == "leaves" and result.status == "succeeded")


class Whoami(Executor):
    type = "whoami"

    def do_execute(self, run):
        witness("start", job=run.job_name, parent=os.getppid())
        if run.settings.get("gate"):
            pass_gate(run.settings["gate"])
        return [run.shard.index, run.shard.total, run.shard.parameter]


@shared_task(name="plain.add")
def add(first, second):
    witness("start", job="add")
    return first + second


@shared_task(name="plain.linger")
def linger():
    """To its pool this looks like a process that is exiting: its pipes are closed, but it cannot be reaped yet."""
    os.execvp("sleep", ["sleep", "300"])
