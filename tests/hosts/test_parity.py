"""One project under a stock scheduler and under Steadybeat: the same messages, and the same deeds of the tasks."""

import json
import re
from collections import defaultdict
from contextlib import ExitStack
from importlib.util import find_spec

import pytest
import redis

from steadybeat.alerts.models import Incident
from tests.hosts.parity import cases
from tests.support import engine, servers
from tests.support.cluster import Cluster
from tests.support.own_servers import OwnRabbitMQ, OwnRedis
from tests.support.waiting import wait_for

APP = "tests.hosts.parity.project"
_VARYING = {
    r"'steadybeat_\w+': ('[^']*'|True|False)(, )?": "",
    r", 'headers': \{\}|'headers': \{\}, ": "",
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(?<!0007)": "ID",
    r"'(eta|expires|origin)', '[^']+'": r"'\1', SOME",
    r"'expiration': '7[12]\d{5}'": "'expiration': TWO HOURS",
    r"<\w*Result: ID>|0x[0-9a-f]+": "",
    r"stock|ours": "PROJECT",
    r"(, )+(?=[},])": "",
}


class Side:
    def __init__(self, name, folder, database_url, apps, broker_url, redis_url):
        (folder := folder / name).mkdir()
        self.results = redis.Redis.from_url(redis_url)
        self.cluster = Cluster(folder, database_url)
        env = {key: value for key, value in self.cluster.env.items() if "STEADYBEAT" not in key or "LEASE" in key}
        addresses = {"DATABASE_URL": database_url, "BROKER_URL": broker_url, "REDIS_URL": redis_url}
        self.cluster.env = env | addresses | {"APPS": apps, "QUEUE_PREFIX": name}

    def traces(self):
        """For each case, what came of its first message."""
        by_root, names = defaultdict(lambda: defaultdict(list)), {}
        for event in ("message", "end"):
            for entry in self.cluster.witnessed(event):
                if event == "message" and not by_root[entry["root"]]:
                    names.setdefault(re.search(r"'body': [(\[]{2}'([^']*)'", entry["facts"])[1], entry["root"])
                by_root[entry["root"]][event].append(_steady(entry["facts"]))
        return {
            name: {"message": sorted(set(by_root[root]["message"])), "end": sorted(by_root[root]["end"]), "root": root}
            for name, root in names.items()
        }

    def has_done(self, expected):
        traces = self.traces()
        return all(len(traces.get(name, {}).get("end", ())) >= case.executions for name, case in expected.items())

    def state_of(self, task_id):
        return json.loads(self.results.get(f"celery-task-meta-{task_id}") or "{}").get("status")


def _steady(text):
    for pattern, replacement in _VARYING.items():
        text = re.sub(pattern, replacement, text)
    return text


def _run(sides, schedulers, expected):
    preparing = [side.cluster.spawn("-m", "tests.hosts.parity.prepare") for side in sides]
    workers = [side.cluster.start_worker(app=APP, concurrency=3, wait=False) for side in sides]
    assert [process.wait() for process in preparing] == [0, 0]
    wait_for(lambda: all(side.cluster.witnessed("ready") for side in sides))
    beats = [
        side.cluster.start_beat("--scheduler", scheduler, app=APP, wait=False)
        for side, scheduler in zip(sides, schedulers, strict=True)
    ]
    # Our beat goes on to the end, since it is the one that would give a message up for lost.
    # The stock one is killed: on SIGTERM it exits from the signal's handler, and can hang if it was publishing.
    for side, stop in zip(sides, (beats[0].kill, beats[1].terminate), strict=True):
        wait_for(lambda side=side: side.has_done(expected))
        stop()
    for worker in workers:
        worker.terminate()
    for process in (*beats, *workers):
        process.wait()


@pytest.mark.stacks("redis")
@pytest.mark.parametrize("scheduler", ["django", "default"])
def test_tasks_get_and_do_what_they_did_under_the_stock_scheduler(db, tmp_path, scheduler):
    if not find_spec("celery_once"):
        servers.missing("celery-once")
    has_rows = scheduler == "django"
    expected = cases.CASES | (cases.OF_ROWS if has_rows else cases.OF_ENTRIES)
    with ExitStack() as stack:
        store = stack.enter_context(OwnRedis()).url.removesuffix("0")
        rabbitmq = None if has_rows else stack.enter_context(OwnRabbitMQ()).url
        apps = "django_celery_beat" if has_rows else ""
        stock = Side("stock", tmp_path, f"sqlite:///{tmp_path}/stock.db", apps, rabbitmq or f"{store}1", f"{store}2")
        ours = Side("ours", tmp_path, db, f"{apps} steadybeat", rabbitmq or f"{store}3", f"{store}4")
        for side in (stock, ours):
            stack.callback(lambda side=side: print(side.cluster.logs()[-10_000:]))
            stack.callback(side.cluster.close)
        _run([stock, ours], ["django" if has_rows else "celery.beat:PersistentScheduler", "steadybeat"], expected)
        before, after = (
            {name: trace | {"root": side.state_of(trace["root"])} for name, trace in side.traces().items()}
            for side in (stock, ours)
        )

    assert {name: len(before.get(name, {}).get("end", ())) for name in expected} == {
        name: case.executions for name, case in expected.items()
    }
    for name in expected:
        assert after.get(name) == before.get(name), name
    first_slots = {
        name: [run for run in engine.runs(name) if run.series == engine.runs(name)[0].id] for name in expected
    }
    assert {name: [run.status for run in runs] for name, runs in first_slots.items()} == {
        name: case.runs for name, case in expected.items()
    }
    failing = {name for name, case in expected.items() if case.runs[-1] == "failed"}
    assert set(Incident.objects.exclude(job_id=None).values_list("job__name", flat=True)) == failing
    assert {first_slots[name][0].output for name in expected if name.startswith("private")} == {None}
    assert first_slots["replaced by chain, echo"][0].output == [[], {}]
    assert first_slots["replaced by chain start, fail"][0].reason == "fail: KeyError: 'sku'"
    assert "once-only" in first_slots["once, locked"][0].reason
