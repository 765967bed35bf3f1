"""The pages for beats and workers, executors, and the audit trail."""

from collections import Counter

from django.db.models import Count
from django.http import HttpResponse

from steadybeat.access.changes import visible_changes
from steadybeat.console.executors import available_executors
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.paging import page_of
from steadybeat.console.ui.rendering import render
from steadybeat.console.vitals import Vitals
from steadybeat.ledger import queries
from steadybeat.ledger.models import EVERYTHING, Node, Part, Run, Stage
from steadybeat.ledger.models.node import OWN_QUEUE_PREFIX

GONE_SHOWN = 20


@page()
def workers(request: PageRequest) -> HttpResponse:
    vitals = Vitals.at(request.now)
    busy: Counter[str] = Counter()
    for model in (Run, Part):
        busy.update(dict(model.objects.filter(stage=Stage.RUNNING).values_list("worker").annotate(count=Count("*"))))
    served = Counter(queue for worker in vitals.workers for queue in worker.queues)
    depths = vitals.queue_depths
    alive = [node.pk for node in (*vitals.beats, *vitals.workers)]
    context = {
        "vitals": vitals,
        "workers": [(worker, busy[worker.name], _shared_queues(worker.queues)) for worker in vitals.workers],
        "queues": [(name, depths.get(name), served[name]) for name in _shared_queues([*served, *depths])],
        "gone": list(Node.objects.exclude(pk__in=alive).order_by("-seen_at")[:GONE_SHOWN]),
    }
    return render(request, "workers", context)


@page()
def executors(request: PageRequest) -> HttpResponse:
    jobs: dict[str, int] = dict(queries.jobs(EVERYTHING, state="current").values_list("executor").annotate(Count("pk")))
    offering = Counter(name for worker in Vitals.at(request.now).workers for name in worker.executors)
    rows = [(entry, jobs.get(entry.key, 0), offering[entry.key]) for entry in available_executors(request.principal)]
    context = {
        "executors": [row for row in rows if not row[0].is_task],
        "tasks": [row for row in rows if row[0].is_task],
    }
    return render(request, "executors", context)


@page()
def activity(request: PageRequest) -> HttpResponse:
    listed = page_of(request, visible_changes(request.principal))
    ids = dict(
        queries.jobs(EVERYTHING).filter(name__in={change.job_name for change in listed.rows}).values_list("name", "pk")
    )
    for change in listed.rows:
        vars(change)["job_id"] = ids.get(change.job_name)
    return render(request, "activity", {"page": listed})


def _shared_queues(queues: list[str]) -> list[str]:
    """Without each worker's own queue for broadcasts."""
    return sorted({name for name in queues if not name.startswith(OWN_QUEUE_PREFIX)})
