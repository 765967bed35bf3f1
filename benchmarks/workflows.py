"""Workflows of no-op steps beside Celery's chains and chords, and what waiting ones cost."""

import statistics
import time
from itertools import pairwise

from benchmarks.report import Figure
from benchmarks.rig import ROUNDS, cpu_seconds, percentile, rig, spawn_peer, vacuum
from benchmarks.throughput import PEER_ENV, PEER_PREFETCH, start_peer_worker
from steadybeat.ledger.models import Run
from steadybeat.ledger.transaction import transaction
from tests.support import engine
from tests.support.waiting import wait_for

CHAIN = 100
FAN = 1000
"""With its join."""
WAITING = 10_000
AT_ONCE = 50
REPEATS = 4
"""On the same processes. The first warms them up, and does not count."""
WATCH_SECONDS = 30
CALLER = f"import steadybeat\nfor _ in range({REPEATS}): steadybeat.enqueue('job').get(timeout=600)"


def workflow_chain():
    yield from _beside_peer(f"A chain of {CHAIN} steps", chain_of("nothing"), "chain", CHAIN)


def workflow_fan():
    branches = {f"s{number}": {"executor": "nothing"} for number in range(FAN - 1)}
    graph = branches | {"join": {"executor": "nothing", "after": list(branches)}}
    yield from _beside_peer(f"A fan of {FAN:,} steps", graph, "fan", FAN - 1)


def step_to_step():
    """Each body reads the clock itself."""
    gaps = []
    with rig() as cluster:
        cluster.start_beat()
        cluster.start_worker("--loglevel", "warning", concurrency=2)
        engine.define(executor=None, steps=chain_of("clock"))
        for _ in range(11):
            times = [run.output for run in engine.steps(run_to_its_end()).values()]
            gaps.append([1000 * (later - earlier) for earlier, later in pairwise(times)])
    gaps = [gap for of_run in gaps[1:] for gap in of_run]
    yield Figure("From a step's end to the next one's start, median", statistics.median(gaps), "ms")
    yield Figure("From a step's end to the next one's start, p99", percentile(gaps, 99), "ms", at_most=25)


def waiting_workflows():
    with rig() as cluster:
        beat, _ = cluster.start()
        without = _percent_of_a_core(beat)
        add_waiting_workflows()
        with_them = _percent_of_a_core(beat)
        assert Run.objects.filter(stage="waiting").count() == WAITING
    yield Figure("Beat's share of a core, no workflows", without, "%")
    yield Figure(f"Beat's share of a core, {WAITING:,} waiting workflows", with_them, "%", at_most=without + 0.5)


def chain_of(executor):
    return {f"s{n}": {"executor": executor, "after": [f"s{n - 1}"] if n else []} for n in range(CHAIN)}


def run_to_its_end():
    run = Run.objects.filter(pk=engine.run_now().id)
    wait_for(run.exclude(finished_at=None).exists, timeout=600, interval=0.2)
    ended = run.get()
    assert ended.status == "succeeded", ended.reason
    return ended


def add_waiting_workflows():
    """A quarter each wait for a time, an event, an approval and another job."""
    engine.define("feed", "0 0 1 1 *")
    waits = [{"sleep": "1d"}, {"wait_for": {"event": "paid"}}, {"approval": "finance"}, {"wait_for": {"job": "feed"}}]
    for number, wait in enumerate(waits):
        first = wait if "sleep" in wait else wait | {"timeout": "1d"}
        graph = {"wait": first, "then": {"executor": "nothing", "after": ["wait"]}}
        engine.define(f"waiting-{number}", executor=None, steps=graph, overlap="allow")
        for _ in range(WAITING // len(waits) // AT_ONCE):
            with transaction():
                for _ in range(AT_ONCE):
                    engine.run_now(f"waiting-{number}")
    wait_for(lambda: Run.objects.filter(stage="waiting").count() == WAITING, timeout=600, interval=1)
    vacuum()


def _percent_of_a_core(process):
    time.sleep(WATCH_SECONDS / 3)  # For what came before to be counted and announced.
    before = cpu_seconds(process)
    time.sleep(WATCH_SECONDS)
    return 100 * (cpu_seconds(process) - before) / WATCH_SECONDS


def _beside_peer(title, graph, canvas, count):
    rounds = [
        (_our_seconds(graph), *(_peer_seconds(canvas, count, prefetch) for prefetch in PEER_PREFETCH))
        for _ in range(ROUNDS)
    ]
    ours, *by_prefetch = map(statistics.median, zip(*rounds, strict=True))
    yield Figure(f"{title}: Steadybeat", ours, "s")
    yield Figure(f"{title}: Celery with django-celery-results", min(by_prefetch), "s")
    yield Figure(f"{title}, faster than Celery", min(by_prefetch) / ours, "times", at_least=2)


def _our_seconds(graph):
    with rig() as cluster:
        cluster.start_beat()
        cluster.start_worker("--loglevel", "warning", concurrency=2)
        engine.define(executor=None, steps=graph)
        # From a process that has the cluster's broker, as a user's has. Otherwise each run would wait for beat.
        caller = cluster.spawn("-c", CALLER)
        assert caller.wait() == 0, caller.log_path.read_text()
        runs = engine.runs(status="succeeded")
    return statistics.median((run.finished_at - run.created_at).total_seconds() for run in runs[1:])


def _peer_seconds(canvas, count, prefetch):
    with rig() as cluster:
        start_peer_worker(cluster, 2, prefetch)
        client = spawn_peer(cluster, canvas, count, REPEATS, env=PEER_ENV)
        assert client.wait() == 0, client.log_path.read_text()
        lines = [line for line in client.log_path.read_text().splitlines() if line.startswith("seconds ")]
    return statistics.median(float(line.split()[1]) for line in lines[1:])


CASES = (workflow_chain, workflow_fan, step_to_step, waiting_workflows)
