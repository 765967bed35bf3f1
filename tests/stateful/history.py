"""The promises on what the ledger records, checked against its rows."""

from collections import Counter
from datetime import timedelta

from steadybeat.ledger.models import Run
from tests.stateful.model import SECOND_DELAY

KEPT_AT_LEAST = timedelta(minutes=1)
_MAY_CHANGE = {"made_up", "log_size"}
_GROWS_IN_A_PAUSE = {"slot_count", "last_slot", "reason"}


def read(model, now):
    """Take the rows into the model, and check how they have changed."""
    rows = {run.id: run for run in Run.objects.order_by("id").values_list(named=True)}
    for before in model.runs.values():
        if before.id in rows:
            stays_once_finished(before, rows[before.id])
        elif before.id not in model.pruned:
            assert before.finished_at, "an unfinished run vanished"
            is_old = now - before.finished_at >= KEPT_AT_LEAST
            assert is_old or model.jobs[before.job_id].deleted, "a run was pruned within a minute of its end"
            model.pruned.add(before.id)
    model.runs |= rows
    for body in model.running():
        if body.silent_since and rows[body.run.id].status == "lost":
            body.status = "lost"
            body.ended_at = rows[body.run.id].finished_at


def stays_once_finished(before, after):
    if before.finished_at and before != after:
        changed = {name for name in before._fields if getattr(before, name) != getattr(after, name)} - _MAY_CHANGE
        assert changed <= (_GROWS_IN_A_PAUSE if before.cause == "paused" else set()), "a finished run changed"


def runs_match_bodies(model):
    bodies = {body.run.id: body for body in model.bodies}
    for run in model.runs.values():
        if not (body := bodies.get(run.id)):
            assert run.status in ("queued", "skipped", "missed", "cancelled"), "a run has a result but never started"
        elif body.status == "failed" and run.cancel_at:
            assert run.status == "cancelled", "a cancelled run counts as a failure"
        else:
            assert run.status == (body.status or "running"), "a run's status is not that of its body"


def enqueued_runs_are_kept(model):
    assert model.requests.keys() <= model.runs.keys(), "a committed run is missing"
    assert not model.rolled_back & model.runs.keys(), "a run was rolled back, but exists"
    enqueued = [run for run in model.runs.values() if run.trigger == "enqueued"]
    for run in enqueued:
        assert run.status != "skipped", "an enqueued run was skipped"
        assert run.status != "cancelled" or run.id in model.cancelled, "an enqueued run was cancelled unasked"
        assert run.status != "missed" or model.jobs[run.job_id].has_had_expiry, "an enqueued run was missed"
    waiting = [run for run in enqueued if run.status == "queued" and not run.retries and run.id not in model.cancelled]
    keys = Counter((run.job_id, run.key) for run in waiting if run.key)
    assert set(keys.values()) <= {1}, "two runs wait for one key"


def retries_follow_failures(model):
    retries = {(run.series, run.retries) for run in model.runs.values()}
    for run in model.runs.values():
        assert not run.retried or (run.series, run.retries + 1) in retries, "a retry is missing"


def no_slot_is_recorded_twice(model):
    for job in model.jobs.values():
        assert set(_recorded_slots(model, job).values()) <= {1}, "a slot was recorded twice"


def no_slot_is_left_out(model, now):
    """Only holds once a beat has fired what is due."""
    for job in model.jobs.values():
        if job.deleted or model.is_held(job, now):
            continue
        assert not job.slots - _recorded_slots(model, job).keys(), "a slot has neither a run nor a record"


def _recorded_slots(model, job):
    counts = Counter()
    for run in model.runs.values():
        if run.job_id != job.id or run.trigger not in ("schedule", "catch-up") or run.retries:
            continue
        slots = [slot for slot in job.slots if run.scheduled_for <= slot <= (run.last_slot or run.scheduled_for)]
        # A slot that was skipped in advance may never come, and a cycle's time is not known beforehand.
        is_free = (run.status, run.cause) == ("skipped", "operator") or job.fields["schedule"] == SECOND_DELAY
        assert is_free or len(slots) == run.slot_count, "a run stands for times that were not slots"
        counts.update(slots)
    return counts
