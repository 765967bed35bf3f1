"""The actions of the API and the console, and their views of single things, at the usual size and at the limits.

Each subject is a generator of requests, which is sent the answers. They are served in this process, whose CPU time is
measured: that includes SQLite's and leaves out PostgreSQL's.
"""

import json
import logging
import time
from datetime import timedelta
from itertools import count

from django.db import connection
from pydantic import BaseModel

from benchmarks.report import Figure
from benchmarks.rig import STACKS, rig
from steadybeat import Executor, enqueue_many
from steadybeat.access import tokens
from steadybeat.access.roles import Role
from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import LogLine, Part, Run, Status
from steadybeat.ledger.models.ids import ordered_id
from steadybeat.ledger.on_demand import reruns
from steadybeat.ledger.outside import keys
from tests.support import console, engine, outside

LIMIT_MS = 200
ROWS_SHOWN = 5
_names = (f"subject-{number}" for number in count())


class Configured(Executor):
    type = "configured"

    class Settings(BaseModel):
        note: str = ""
        accounts: list[dict[str, str]] = []

    def do_execute(self, run):
        pass


def actions():
    logging.getLogger("steadybeat").setLevel(logging.ERROR)  # Hundreds of its runs fail on purpose.
    for stack, embedded in STACKS.items():
        with rig(embedded=embedded):
            rows = sorted(measure(SUBJECTS), key=lambda row: -row[1])
        slow = sum(row[1] > LIMIT_MS for row in rows)
        yield Figure(f"Actions, {stack}: of {len(rows)} requests, those over {LIMIT_MS} ms of CPU", slow, "")
        for label, milliseconds, queries, size in rows[: max(slow, ROWS_SHOWN)]:
            yield Figure(f"Actions, {stack}: {label} ({queries:,} queries, {size / 1000:,.0f} KB)", milliseconds, "ms")


def measure(subjects):
    """Yields each request's label, CPU milliseconds, queries and bytes. A first, small pass only warms up."""
    client = console.client_for("admin")
    client.bearer = {"Authorization": f"Bearer {tokens.create('benchmark', Role.ADMIN, actor='benchmark')}"}
    for subject, sizes in subjects.items():
        list(_serve(client, subject, sizes[0]))
        for size in sizes:
            yield from _serve(client, subject, size)


def _serve(client, subject, size):
    name = next(_names)
    requests, response, queries = subject(name, size), None, []
    while request := _next(requests, response):
        line, data = request if isinstance(request, tuple) else (request, None)
        method, _, path = line.partition(" ")
        options = {"data": json.dumps(data or {}), "content_type": "application/json"}
        if method == "GET" or not path.startswith(("api/", "ping/")):
            options = {"data": data}
        if path.startswith(("api/", "metrics")):
            options["headers"] = client.bearer
        queries.clear()
        started = time.process_time()
        with connection.execute_wrapper(lambda execute, *query: queries.append(1) or execute(*query)):
            response = getattr(client, method.lower())(f"/{path}", **options)
        milliseconds = 1000 * (time.process_time() - started)
        assert response.status_code < 400, (line, response.content[-2000:])
        label = f"{subject.__name__} of {size:,}, `{keys.UUID.sub('ID', line.replace(name, 'NAME'))}`"
        yield label, milliseconds, len(queries), len(response.content)


def _next(requests, response):
    try:
        return requests.send(response)
    except StopIteration:
        return None


def _defining(name, definition):
    """Returns the addresses of the job's page and of the job in the API."""
    definition = {"name": name, "schedule": "0 2 * * *", **definition}
    created = yield "POST api/v1/jobs", definition
    page, api = f"jobs/{engine.job(name).pk}/", f"api/v1/jobs/{name}"
    patched = yield f"PATCH {api}", {"description": "Patched", "version": created.json()["version"]}
    yield f"PUT {api}", definition | {"version": patched.json()["version"]}
    form = console.Page((yield f"GET {page}edit/")).form | {"description": "Edited"}
    yield f"POST {page}edit/preview/", form
    yield f"POST {page}edit/", form
    for verb in ("pause", "resume", "skip", "unmute"):
        yield f"POST {api}/{verb}"
    yield f"POST {api}/mute", {"duration": "1h"}
    return page, api


def _reading(page, api, run_id):
    paths = [api, *(page + tab for tab in ("", "logs/", "history/", "changes/", "run/"))]
    paths += [f"runs/{run_id}/", *(f"api/v1/runs/{run_id}{rest}" for rest in ("", "/attempts", "/parts", "/log"))]
    paths += ["", "jobs/", "runs/", "activity/", "upcoming/", "metrics"]
    for path in [*paths, *(f"api/v1/{each}" for each in ("jobs", "runs", "changes", "upcoming"))]:
        yield f"GET {path}"


def _start(api, settings=None):
    started = yield f"POST {api}/run", {"settings": settings or {}}
    return Run.objects.get(pk=started.json()["id"])


def _workflow(name, size, parents_of):
    steps = {
        f"step-{n}": {"executor": "configured", "settings": {"note": f"shop {n}"}}
        | {"after": [f"step-{parent}" for parent in parents_of(n)]}
        for n in range(size)
    }
    steps["step-0"] = {"wait_for": {"event": "rates"}, "timeout": "1h"}
    page, api = yield from _defining(name, {"steps": steps})
    run = engine.start_workflow((yield from _start(api)))
    yield f"POST api/v1/runs/{run.id}/mark", {"step": "step-0", "note": "Sent by telephone"}
    yield from _reading(page, api, run.id)
    yield f"GET runs/{engine.steps(run)['step-1'].id}/"
    yield f"POST api/v1/runs/{run.id}/cancel"
    yield f"POST api/v1/runs/{run.id}/again"
    yield f"DELETE {api}"


def chain(name, size):
    return _workflow(name, size, lambda n: [n - 1])


def fan(name, size):
    return _workflow(name, size, lambda n: range(1, n) if n == size - 1 else [0])


def mesh(name, size):
    return _workflow(name, size, lambda n: {n // 2, n * 9 // 10, max(n - 7, 0)})


def settings(name, size):
    accounts = [{"id": f"DE{n:08}", "url": f"https://bank.example/{n}?a=b"} for n in range(size)]
    definition = {"executor": "configured", "settings": {"accounts": accounts}, "parameters": ["accounts"]}
    page, api = yield from _defining(name, definition | {"tags": [f"tag-{n}" for n in range(min(size, 50))]})
    for _ in range(size // 20):
        run = yield from _start(api, {"accounts": accounts[::-1]})
        engine.execute(run, Status.FAILED, accounts)
        accounts.pop()
        engine.define(name, "0 2 * * *", **definition)
    yield from _reading(page, api, run.id)
    yield f"POST api/v1/runs/{run.id}/again?even_if_changed=true"
    yield f"DELETE {api}"


def parts_and_lines(name, size):
    page, api = yield from _defining(name, {"executor": "noop"})
    run = yield from _start(api)
    claimed = engine.claim(run)
    text = "Order 12345 was shipped to the customer. " * 2
    LogLine.objects.bulk_create(LogLine(run=run, at=run.due_at, level=20, text=text) for _ in range(size // 10))
    yield f"GET runs/{run.id}/log/"
    yield f"GET {page}logs/search/?q=shipped"
    engine.report(claimed, Status.FAILED)
    alike = {"run_id": run.id, "task_id": run.id, "level": "item", "stage": "done", "status": "failed"}
    parts = sql.table(Part)
    with database.atomic():
        parts.insert([parts.new(id=ordered_id(run.due_at), due_at=run.due_at, **alike) for _ in range(size)])
    Run.objects.filter(pk=run.pk).update(levels=[{"name": "item", "total": size, "succeeded": 0, "failed": size}])
    yield from _reading(page, api, run.id)
    yield f"POST api/v1/runs/{run.id}/again"
    yield f"DELETE {api}"


def backfill(name, size):
    page, api = yield from _defining(name, {"executor": "noop", "schedule": "* * * * *"})
    end = database.now() - timedelta(days=1)
    period = {"start": (end - timedelta(minutes=size)).isoformat(), "end": end.isoformat()}
    yield "POST api/v1/preview", {"schedule": "0 9 * * mon-fri", "timezone": "Europe/Berlin", "count": min(size, 1000)}
    yield f"POST {page}backfill/", period
    queued = yield f"POST {api}/backfill", period
    yield from _reading(page, api, queued.json()["runs"][-1])
    yield "POST api/v1/holds", {"duration": "1h"}
    yield "POST api/v1/holds/release"
    yield f"POST {api}/cancel"
    yield f"GET runs/again/?job={name}"
    plan = yield f"GET api/v1/bulk/again?job={name}"
    yield "POST api/v1/bulk/again", {"runs": plan.json()["runs"]}
    yield f"DELETE {api}"


def enqueued(name, size):
    page, api = yield from _defining(name, {"executor": "configured", "schedule": "@yearly"})
    enqueue_many(name, [{"note": str(n)} for n in range(size)])
    yield from _reading(page, api, Run.objects.latest("id").id)
    yield f"POST {api}/cancel"
    yield f"DELETE {api}"


def attempts(name, size):
    page, api = yield from _defining(name, {"executor": "noop"})
    run = yield from _start(api)
    for _ in range(size):
        engine.execute(run, Status.FAILED)
        run = reruns.run_again(Run.objects.get(pk=run.pk), actor="benchmark")
    yield from _reading(page, api, run.id)
    for path in (f"{page}alerts/", "incidents/", "api/v1/incidents", "api/v1/alerts"):
        yield f"GET {path}"
    yield f"DELETE {api}"


def many_jobs(name, size):
    jobs = [engine.define(f"{name}-{n}", f"{n % 60} * * * *") for n in range(size)]
    for action in ("pause", "resume", "run"):
        yield f"POST api/v1/bulk#{action}", {"action": action, "jobs": [job.name for job in jobs]}
        yield f"POST jobs/act/#{action}", {action: "", "job": [job.pk for job in jobs[:50]]}
    yield "GET upcoming/?to=7d"
    yield "GET metrics"


def payload(name, size):
    outside.define(name=name)
    key = keys.create(name, actor="benchmark")
    lines = [f"copied /srv/data/{n:06}.csv to the archive, 12 KB" for n in range(size // 52)]
    for action in ("start", "log", "fail", "0"):
        yield f"POST ping/{key}/{action}", lines
    yield f"GET runs/{engine.runs(name)[-1].id}/"
    yield "POST api/v1/events", {"name": name, "payload": lines[:1000]}


def people(name, size):
    teams = [f"{name}-{n}" for n in range(size)]
    yield "POST api/v1/users", {"name": name}
    yield f"POST api/v1/users/{name}/role", {"role": "operator"}
    yield f"POST api/v1/users/{name}/password"
    yield "POST api/v1/tokens", {"name": name, "teams": teams}
    for path in ("people/", "tokens/", "groups/", "teams/", "api/v1/users", "api/v1/tokens", "api/v1/openapi.json"):
        yield f"GET {path}"
    yield f"DELETE api/v1/tokens/{name}"
    yield f"DELETE api/v1/users/{name}"


SUBJECTS = {
    **dict.fromkeys((chain, fan, mesh), (10, 100, 1000)),
    settings: (20, 900),
    parts_and_lines: (100, 100_000),
    backfill: (10, 1000, 10_000),
    enqueued: (10, 10_000),
    attempts: (3, 300),
    many_jobs: (20, 200),
    payload: (0, 100_000),
    people: (1, 100),
}
