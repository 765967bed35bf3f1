"""The promises on when a body may start, checked at the moment that the ledger hands out its claim."""

from tests.stateful.model import DELAY, RATE_PERIOD, SECOND_DELAY


def check(model, body):
    is_new_attempt(model, body)
    is_allowed_now(model, body)
    has_its_turn(model, body)
    is_within_limits(model, body)
    has_its_locks(model, body)


def is_new_attempt(model, body):
    run = body.run
    for earlier in model.bodies:
        assert earlier.run.id != run.id, "an attempt started twice"
        is_same_slot = earlier.job is body.job and run.scheduled_for and earlier.run.scheduled_for == run.scheduled_for
        if is_same_slot or earlier.run.series == run.series:
            assert earlier.status, "two attempts at the same work ran at once"
            assert earlier.status != "succeeded", "work that had succeeded started again"
            assert earlier.run.attempt != run.attempt or earlier.run.id in model.pruned, "an attempt was reused"


def is_allowed_now(model, body):
    job, run, now = body.job, body.run, body.started_at
    assert not model.is_held(job, now), "a run started under a hold"
    assert not job.retired, "a run of a retired or deleted job started"
    assert run.id not in model.cancelled, "a cancelled run started"
    assert not run.scheduled_for or run.scheduled_for <= now, "a slot started early"
    if run.trigger == "enqueued":
        assert job.is_in_force, "an enqueued run of a disabled job started"
        assert not job.paused, "an enqueued run of a paused job started"
    if request := model.requests.get(run.id):
        assert request.not_before <= now, "an enqueued run started early"
        assert (body.shop, run.key) == (request.shop, request.key), "an enqueued run started with other settings"
    is_cycle = job.fields["schedule"] == SECOND_DELAY and run.trigger == "schedule" and run.attempt == 1
    if is_cycle and run.scheduled_for > job.scheduled_at:
        cycles = [each for each in model.bodies if each.job is job and each.run.trigger == "schedule" and each.ended_at]
        assert all(each.ended_at + DELAY <= now for each in cycles), "a cycle started before its delay had passed"


def has_its_turn(model, body):
    for other in model.running():
        # By name, since a job also waits for the runs of a deleted job that had its name.
        assert not (body.job.takes_turns and other.job.name == body.job.name), "a job overlapped itself"
        assert not (other.job is body.job and body.run.key and other.run.key == body.run.key), "a key overlapped itself"


def is_within_limits(model, body):
    job = body.job
    if limit := job.fields.get("concurrency"):
        assert len(_rivals(body, limit, model.running())) < limit["limit"], "a concurrency was exceeded"
    if limit := job.fields.get("rate"):
        recent = [each for each in job.rate_starts if body.started_at - each.started_at < RATE_PERIOD]
        assert len(_rivals(body, limit, recent)) < int(limit["limit"].removesuffix("/m")), "a rate was exceeded"


def has_its_locks(model, body):
    for name, size in body.job.fields.get("locks", {}).items():
        sizes = [each.job.fields["locks"][name] for each in model.running() if name in each.job.fields.get("locks", {})]
        assert len(sizes) < min([size, *sizes]), "a lock was exceeded"


def _rivals(body, limit, others):
    return [each for each in others if each.job is body.job and ("per" not in limit or each.shop == body.shop)]
