"""What the ledger keeps count of, held against a recount of the runs."""

from steadybeat.ledger.models import CountDelta, Job, Place, Turn
from tests.stateful.model import SECOND_DELAY

_EXTRA = ("catch-up", "backfill", "enqueued")
_COUNTERS = ("unfinished", "held", "replays", "total_triggered", "total_succeeded", "total_failed", "finished_kept")


def jobs_match_recount(model):
    deltas = list(CountDelta.objects.values_list("job_id", "succeeded", "cancelled"))
    for row in Job.objects.values("id", "paused", "next_run_at", *_COUNTERS):
        counts = {name: row[name] for name in _COUNTERS}
        for job_id, succeeded, cancelled in deltas:
            if job_id == row["id"]:
                counts["total_succeeded"] += succeeded
                counts["total_triggered"] += succeeded + cancelled
                counts["finished_kept"] += succeeded + cancelled
        assert counts == _recount(model, row["id"]), "a job's counters differ from a recount"
        job = model.jobs[row["id"]]
        if job.fields["schedule"] == SECOND_DELAY and job.is_in_force and not row["paused"]:
            assert row["next_run_at"] or row["unfinished"], "a second-delay job has stalled"


def turns_match_runs(model):
    held = {run.id for run in model.unfinished() if run.stage == "held"}
    assert set(Turn.objects.values_list("run_id", flat=True)) == held, "the waiting lists differ from the held runs"


def places_match_runs(model):
    rows = list(Place.objects.values_list("run_id", "name", "granted"))
    listed = [(run.id, _name_of(place)) for run in model.runs.values() for place in run.places or ()]
    waiting = {run_id for run_id, _, granted in rows if not granted}
    taken = {(run_id, name) for run_id, name, _ in rows}
    assert len(taken) == len(rows), "a run has two places in one semaphore"
    assert taken <= set(listed), "a place is taken by a run that does not know of it"
    # A blocked run lists all that it needs, but has yet to ask for those beyond the one that it waits for.
    assert {each for each in listed if each[0] not in waiting} <= taken, "a run lists a place that it does not have"
    assert all(not model.runs[run_id].finished_at for run_id, _ in taken), "a finished run keeps a place"
    assert all(model.runs[run_id].stage == "blocked" for run_id in waiting), "a waiter is not blocked"


def _recount(model, job_id):
    runs = [run for run in model.runs.values() if run.job_id == job_id]
    counted = [run for run in runs if not run.finished_at and (run.in_job_counts or run.trigger != "enqueued")]
    return {
        "unfinished": len(counted),
        "held": sum(run.stage == "held" for run in runs),
        "replays": sum(run.trigger in _EXTRA for run in counted),
        "total_triggered": sum(map(_counts_as_triggered, runs)),
        "total_succeeded": sum(run.status == "succeeded" for run in runs),
        "total_failed": sum(run.status in ("failed", "lost") for run in runs),
        "finished_kept": sum(bool(run.finished_at) and run.id not in model.pruned for run in runs),
    }


def _counts_as_triggered(run):
    if run.trigger == "enqueued":
        return bool(run.finished_at)
    is_record = run.status in ("skipped", "missed") and run.finished_at == run.created_at
    return not is_record


def _name_of(place):
    return place if isinstance(place, str) else place[0]
