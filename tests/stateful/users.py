"""Plays operators and application code, and tells the model what they have asked for.

The ledger may refuse a request, as for a retired job. The model then stays as it is, and so must the rows.
"""

from datetime import timedelta
from uuid import UUID

from django.db import transaction

import steadybeat
from steadybeat.ledger import operations
from steadybeat.ledger.holds import holding
from tests.stateful.model import Job, Request
from tests.stateful.processes import EXECUTOR
from tests.support import engine


def define(model, now, name, fields):
    row = engine.define(name, executor=EXECUTOR, **fields)
    job = model.jobs.setdefault(row.pk, Job(row.pk, name, fields, now))
    if job.retired or fields["schedule"] != job.fields["schedule"]:
        job.scheduled_at = now
    if fields.get("rate") != job.fields.get("rate"):
        job.rate_starts.clear()
    job.fields = fields
    job.retired = False
    job.has_had_expiry |= "expires" in fields


def remove(model, job, *, keeps_history):
    if keeps_history:
        engine.retire(job.name)
    else:
        operations.delete(job.name, actor="test")
    job.retired = True
    job.deleted = not keeps_history
    runs = [run for run in model.unfinished() if run.job_id == job.id]
    model.cancelled |= {run.id for run in runs if job.deleted or run.status == "queued"}


def set_paused(job, paused):
    (operations.pause if paused else operations.resume)(job.name, actor="test")
    job.paused = paused


def hold(model, now, tag, seconds):
    length = seconds and timedelta(seconds=seconds)
    holding.hold(actor="test", tag=tag, length=length)
    model.holds[tag] = length and now + length


def release(model, tag):
    holding.release(actor="test", tag=tag)
    model.holds.pop(tag, None)


def enqueue(model, now, job, shop, options, *, commits):
    with transaction.atomic():
        run_id = UUID(steadybeat.enqueue(job.name, {"shop": shop}, **options).id)
        transaction.set_rollback(not commits)
    earlier = model.requests.get(run_id)
    wait = timedelta(seconds=options.get("delay", options.get("debounce", 0)))
    if run_id in model.runs:
        assert model.runs[run_id].status == "queued", "a call was merged into a run that had started"
        assert run_id not in model.cancelled, "a call was merged into a cancelled run"
    if not commits:
        model.rolled_back |= {run_id} - model.runs.keys()
    elif not earlier and run_id not in model.runs:
        model.requests[run_id] = Request(shop, options.get("key"), now + wait)
    elif earlier and "debounce" in options:
        earlier.shop = shop
        earlier.not_before = min(now + wait, model.runs[run_id].created_at + 10 * wait)


def cancel(model, run):
    operations.cancel(run.id, actor="test")
    model.cancelled.add(run.id)


def cancel_key(model, job, key):
    count = steadybeat.cancel_enqueued(job.name, key=key)
    of_key = [run for run in model.unfinished() if (run.job_id, run.key, run.status) == (job.id, key, "queued")]
    waiting = {run.id for run in of_key} - model.cancelled
    assert count == len(waiting), "cancel_enqueued miscounted"
    model.cancelled |= waiting
