"""The measurements of enqueued runs. All runs are of one job, and every product has two worker processes."""

from dataclasses import dataclass

from benchmarks.queues.driving import (
    PROCESSES,
    define,
    forget_runs,
    our_drain,
    our_ends,
    peer_drain,
    per_second,
    refill,
    step,
)
from benchmarks.report import Figure, slots_not_run
from benchmarks.rig import percentile, rig
from tests.support import engine
from tests.support.waiting import wait_for

NAMES = {"dbos": "DBOS"}
ONE_BY_ONE = "Enqueued one by one: "
IN_BULK = "Enqueued in bulk: "
ONE_CLAIM = "One claim at a time: "


@dataclass(frozen=True)
class Options:
    scale: float = 1
    with_peers: bool = True

    def size(self, count):
        return max(round(count * self.scale), 10)


def enqueue_one_by_one(options):
    """One caller and no workers. Each call returns once it has committed."""
    count = options.size(5000)
    with rig() as cluster:
        define()
        ours = step(cluster, "steadybeat", "one_by_one", count)["rate"]
        yield rate(ONE_BY_ONE + "Steadybeat", ours)
        if options.with_peers:
            for product, factor in (("procrastinate", 2), ("dbos", None), ("pgqueuer", 1)):
                step(cluster, product, "install")
                yield from compared(ONE_BY_ONE, ours, product, step(cluster, product, "one_by_one", count), factor)
            awaited = step(cluster, "pgqueuer", "one_by_one_awaited", count)
            yield from compared(ONE_BY_ONE, ours, "pgqueuer, awaited on asyncpg", awaited)


def enqueue_many(options):
    count = options.size(100_000)
    with rig() as cluster:
        define()
        small = step(cluster, "steadybeat", "many", count // 10)
        forget_runs()
        ours = step(cluster, "steadybeat", "many", count)
        yield rate(IN_BULK + "Steadybeat", ours["rate"])
        yield Figure(f"The caller's peak memory, {count // 10:,} runs", small["megabytes"], "MB")
        yield Figure(f"The caller's peak memory, {count:,} runs", ours["megabytes"], "MB", 1.1 * small["megabytes"])
        if options.with_peers:
            for product, factor, tunings in (("procrastinate", 2, [[1000], [count]]), ("pgqueuer", None, [[]])):
                step(cluster, product, "install")
                results = [refill(cluster, product, count, *tuning) for tuning in tunings]
                best = max(results, key=lambda result: result["rate"])
                yield from compared(IN_BULK, ours["rate"], product, best, factor)
                yield Figure(f"The caller's peak memory, {product}", best["megabytes"], "MB")


def one_claim_at_a_time(options):
    count = options.size(4000)
    with rig() as cluster:
        ours = our_drain(cluster, count)
        yield rate(ONE_CLAIM + "Steadybeat", ours)
        if options.with_peers:
            tunings = {"procrastinate": [[10]], "dbos": [[50]], "pgqueuer": [[1, False], [1, True]]}
            rates = []
            for product, each in tunings.items():
                step(cluster, product, "install")
                rates.append(max(peer_drain(cluster, product, count, *tuning) for tuning in each))
                yield rate(ONE_CLAIM + NAMES.get(product, product), rates[-1])
            yield Figure("Steadybeat over the best of them", ours / max(rates), "times", at_least=2)


def per_process_10(options):
    return batches(options, 10, options.size(30_000))


def per_process_100(options):
    return batches(options, 100, options.size(60_000))


def batches(options, size, count):
    case = f"{size} to a claim: "
    with rig() as cluster:
        ours = our_drain(cluster, count, executor="async-nothing", per_process=size)
        yield rate(case + "Steadybeat", ours)
        if options.with_peers:
            step(cluster, "pgqueuer", "install")
            best = max(peer_drain(cluster, "pgqueuer", count, size, is_pooled) for is_pooled in (False, True))
            yield from compared(case, ours, "pgqueuer", {"rate": best}, 1)


def commit_to_start(options):
    """The clock starts just before the commit is sent, and stops in the body."""
    with rig() as cluster:
        define(executor="started")
        cluster.start_worker("--loglevel", "warning", concurrency=PROCESSES)
        cluster.start_beat()
        for how in ("enqueue", "run now"):
            began = step(cluster, "steadybeat", "commits", how, options.size(400))
            wait_for(lambda began=began: began.keys() <= {start["run"] for start in cluster.witnessed()})
            waits = [1000 * (each["at"] - began[each["run"]]) for each in cluster.witnessed() if each["run"] in began]
            yield Figure(f"From commit to the body's start, {how}: median", percentile(waits, 50), "ms")
            yield Figure(f"From commit to the body's start, {how}: p99", percentile(waits, 99), "ms", at_most=15)


def schedule_during_a_drain(options):
    count = options.size(100_000)
    case = f"A one-second job during a drain of {count:,}"
    with rig() as cluster:
        define()
        engine.define("ticks", "every 1s", "timed")
        cluster.start_worker("--loglevel", "warning", concurrency=PROCESSES)
        cluster.start_beat()
        wait_for(lambda: cluster.witnessed("ran"))
        step(cluster, "steadybeat", "many", count)
        ends = our_ends(count)
        wait_for(lambda: cluster.witnessed("ran")[-1]["slot"] > ends[-1])
        # With the slots on either side, so that a short drain has some.
        ticks = [tick for tick in cluster.witnessed("ran") if ends[0] - 1 < tick["slot"] <= ends[-1] + 1]
    lateness = [1000 * (tick["at"] - tick["slot"]) for tick in ticks]
    yield rate(f"{case}: the drain", per_second(ends))
    yield Figure(f"{case}: p99 lateness of {len(ticks)} slots", percentile(lateness, 99), "ms", at_most=300)
    yield slots_not_run(case, round(ticks[-1]["slot"] - ticks[0]["slot"]) + 1 - len(ticks))


def concurrency_per_key(options):
    count = options.size(20_000)
    keys = options.size(1000)
    with rig() as cluster:
        unlimited = our_drain(cluster, count, keys)
        forget_runs()
        limited = our_drain(cluster, count, keys, concurrency={"limit": 1, "per": "tenant"})
    yield rate("Without a limit", unlimited)
    yield rate(f"With concurrency 1 for each of {keys:,} keys", limited)
    yield Figure("Limited over unlimited", limited / unlimited, "times", at_least=0.5)


def embedded_drain(options):
    with rig(embedded=True) as cluster:
        yield Figure("Enqueued runs, embedded", our_drain(cluster, options.size(10_000)), "a second", at_least=1000)


CASES = [
    enqueue_one_by_one,
    enqueue_many,
    one_claim_at_a_time,
    per_process_10,
    per_process_100,
    commit_to_start,
    schedule_during_a_drain,
    concurrency_per_key,
    embedded_drain,
]


def rate(what, value):
    return Figure(what, value, "a second")


def compared(case, ours, product, theirs, factor=None):
    name = NAMES.get(product, product)
    yield rate(case + name, theirs["rate"])
    yield Figure(f"Steadybeat over {name}", ours / theirs["rate"], "times", at_least=factor)
