"""The pages for beats and workers, executors, and the audit trail."""

from collections import Counter

from django.db.models import Count
from django.http import HttpResponse

from steadybeat.console import lookups, queues
from steadybeat.console.executors import available_executors
from steadybeat.console.status.queue_list import queues_of
from steadybeat.console.ui.filters import Labels
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.paging import page_of
from steadybeat.console.ui.rendering import render
from steadybeat.console.vitals import Vitals
from steadybeat.ledger import queries
from steadybeat.ledger.models import Node, Part, Run, Stage
from steadybeat.ledger.models.node import OWN_QUEUE_PREFIX

GONE_SHOWN = 20


@page(scoped=True)
def workers(request: PageRequest) -> HttpResponse:
    scope = request.principal.scope
    vitals = Vitals.at(scope, request.now)
    busy: Counter[str] = Counter()
    for model, path in ((Run, "job"), (Part, "run__job")):
        # A worker may have the name of one that died, but the leases of that one have run out.
        running = scope.sift(
            model.objects.filter(stage=Stage.RUNNING, due_at__gt=request.now), with_steps=True, job=path
        )
        busy.update(dict(running.values_list("worker").annotate(count=Count("*"))))
    is_known = queues.known_to(scope)

    def shown(names: list[str]) -> list[str]:
        """Without each worker's own queue for broadcasts."""
        return sorted({name for name in names if is_known(name) and not name.startswith(OWN_QUEUE_PREFIX)})

    alive = [node.pk for node in (*vitals.beats, *vitals.workers)]
    context = {
        "vitals": vitals,
        "workers": [(worker, busy[worker.name], shown(worker.queues)) for worker in vitals.workers],
        "queues": queues_of(scope, vitals),
        "gone": list(Node.objects.exclude(pk__in=alive).order_by("-seen_at")[:GONE_SHOWN]),
    }
    return render(request, "workers", context)


@page(scoped=True)
def executors(request: PageRequest) -> HttpResponse:
    scope = request.principal.scope
    jobs: dict[str, int] = dict(queries.jobs(scope, state="current").values_list("executor").annotate(Count("pk")))
    offering = Counter(name for worker in Vitals.at(scope, request.now).accepting for name in worker.executors)
    rows = [(entry, jobs.get(entry.key, 0), offering[entry.key]) for entry in available_executors(request.principal)]
    context = {
        "executors": [row for row in rows if not row[0].is_task],
        "tasks": [row for row in rows if row[0].is_task],
    }
    return render(request, "executors", context)


@page(scoped=True)
def activity(request: PageRequest) -> HttpResponse:
    labels = Labels.of(request)
    listed = page_of(request, lookups.changes(request.principal, team=labels.team, tag=labels.tag))
    jobs = queries.jobs(request.principal.scope).filter(pk__in={change.job_id or 0 for change in listed.rows})
    context = {"labels": labels, "page": listed, "existing_jobs": set(jobs.values_list("pk", flat=True))}
    return render(request, "activity", context)
