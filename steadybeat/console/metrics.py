"""Prometheus metrics, from the database alone, so that every web process gives the same answer."""

import math
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate

from django.contrib.auth.decorators import login_not_required
from django.db.models import Max
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from steadybeat.access import authentication
from steadybeat.access.roles import Role
from steadybeat.alerts.queries import incidents
from steadybeat.config import web
from steadybeat.console.executors import load_executors
from steadybeat.console.status import verdict
from steadybeat.console.status.problems import Kind
from steadybeat.console.transactions import outside_transactions
from steadybeat.console.vitals import Vitals
from steadybeat.executors.outcome import UNFINISHED
from steadybeat.ledger import queries, workload
from steadybeat.ledger.db import database
from steadybeat.ledger.holds import finding
from steadybeat.ledger.models import EVERYTHING, Node, NodeKind, Status
from steadybeat.ledger.upkeep import rollups

QUEUE_LIMIT = 100


@outside_transactions
@login_not_required
@never_cache
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    try:
        if not (principal := authentication.by_token(request)):
            advice = "Send a token from `steadybeat token create` as: Authorization: Bearer TOKEN\n"
            return HttpResponse(advice, "text/plain", status=401, headers={"WWW-Authenticate": "Bearer"})
        if not principal.has_role(Role.METRICS):
            return HttpResponse("Metrics cover all jobs, so they need a global role.\n", "text/plain", status=403)
        return HttpResponse(encode(_LedgerCollector()), content_type)
    except database.OUTAGES:
        return HttpResponse("The database is unavailable.\n", "text/plain", status=503)


class _LedgerCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        yield from _runs()
        load_executors()
        now = database.now()
        found = verdict.of_scope(EVERYTHING, now)
        yield from _verdict(found)
        yield from _platform(found.vitals, now)
        yield from _jobs()


def _runs() -> Iterator[Metric]:
    totals = rollups.totals()
    runs = CounterMetricFamily(
        "steadybeat_runs", "Runs that have ended, and slots that were missed or skipped.", labels=["status"]
    )
    for status in Status:
        if status not in UNFINISHED:
            runs.add_metric([status], totals.outcomes.get(status, 0))
    yield runs
    within = accumulate(totals.lateness.get(str(bound), 0) for bound in rollups.LATENESS_BOUNDS)
    yield HistogramMetricFamily(
        "steadybeat_run_lateness_seconds",
        "How long after it could have started a run did start. Counted when the run ends.",
        buckets=list(zip(map(floatToGoString, rollups.LATENESS_BOUNDS), within, strict=True)),
        sum_value=totals.lateness_microseconds / 1e6,
    )


def _verdict(found: verdict.Verdict) -> Iterator[Metric]:
    yield GaugeMetricFamily("steadybeat_all_clear", 'Whether the overview says "All clear".', found.is_all_clear)
    problems = GaugeMetricFamily("steadybeat_problems", "The reasons why not all is clear.", labels=["kind"])
    for kind in Kind:
        problems.add_metric([kind], sum(problem.amount for problem in found.problems if problem.kind is kind))
    yield problems
    yield GaugeMetricFamily("steadybeat_holds", "Holds that are in force.", finding.in_force().count())
    held = queries.jobs(EVERYTHING, state="current").filter(on_hold__in=[True])
    yield GaugeMetricFamily("steadybeat_held_jobs", "Jobs that a hold covers.", held.count())


def _platform(vitals: Vitals, now: datetime) -> Iterator[Metric]:
    live = GaugeMetricFamily("steadybeat_live_nodes", "Beats and workers that are alive.", labels=["role"])
    live.add_metric([NodeKind.BEAT], len(vitals.beats))
    live.add_metric([NodeKind.WORKER], len(vitals.workers))
    yield live
    yield GaugeMetricFamily(
        "steadybeat_worker_capacity", "Runs at a time, on the workers that are not stopping.", vitals.capacity
    )
    # Includes dead beats, or the age would stop growing when all beats are down.
    last_tick = Node.objects.filter(role=NodeKind.BEAT).aggregate(last=Max("seen_at"))["last"]
    yield GaugeMetricFamily(
        "steadybeat_beat_tick_age_seconds",
        "Time since any beat last reported a tick; +Inf if none is known.",
        max((now - last_tick).total_seconds(), 0) if last_tick else math.inf,
    )
    yield GaugeMetricFamily("steadybeat_broker_up", "Whether a live beat reaches the broker.", vitals.broker_up)
    depths = GaugeMetricFamily("steadybeat_queue_depth", "Messages waiting in the broker.", labels=["queue"])
    for queue, depth in Counter(vitals.queue_depths).most_common(QUEUE_LIMIT):
        depths.add_metric([queue], depth)
    yield depths
    unfinished = GaugeMetricFamily(
        "steadybeat_unfinished_runs",
        f"Runs that have not ended. Waiting and delayed ones are counted up to {workload.COUNT_LIMIT}.",
        labels=["state"],
    )
    load = workload.total(EVERYTHING, now)
    for state in ("running", "waiting", "delayed"):
        unfinished.add_metric([state], getattr(load, state))
    yield unfinished
    yield GaugeMetricFamily(
        "steadybeat_open_incidents", "Incidents that are open.", incidents(EVERYTHING, only_open=True).count()
    )


def _jobs() -> Iterator[Metric]:
    limit = web.metrics_job_limit()
    jobs = queries.jobs(EVERYTHING, state="current")
    # The oldest jobs. Choosing by health would change between scrapes, and create ever more time series.
    shown = list(jobs.order_by("id").values_list("name", "last_success_at")[: limit + 1])
    successes = GaugeMetricFamily(
        "steadybeat_job_last_success_timestamp_seconds", "When a job last succeeded.", labels=["job_name"]
    )
    for name, instant in shown[:limit]:
        if instant:
            successes.add_metric([name], instant.timestamp())
    yield successes
    yield GaugeMetricFamily(
        "steadybeat_job_series_truncated", "Whether there are more jobs than get a series.", int(len(shown) > limit)
    )
