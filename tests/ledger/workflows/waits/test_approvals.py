"""Who may answer an approval, and what the answer does."""

import json

import pytest

from steadybeat.access import accounts, tokens
from steadybeat.access.roles import Role
from steadybeat.cli import project
from steadybeat.errors import RefusedError
from steadybeat.ledger import signals
from steadybeat.ledger.models import Change
from steadybeat.ledger.on_demand import reruns
from steadybeat.ledger.slots import backfills
from steadybeat.ledger.workflows import approvals
from tests.support import api, engine
from tests.support.clock import at
from tests.support.commands import steadybeat
from tests.support.waits import define, start, step

FINANCE = {"approval": "finance"}


def answer(run, actor="console:ann", groups=("finance",), **options):
    return approvals.answer(run, "wait", actor=actor, groups=groups, **options)


def why_not(run, actor="console:ann", groups=("finance",), name="wait"):
    return approvals.why_not(run, name, actor=actor, groups=groups)


@pytest.mark.every_database
def test_an_approval_is_announced_and_the_first_answer_stands(db):
    define(load={"executor": "noop"}, wait=FINANCE | {"after": "load"})
    run = start()
    assert ("yet" in why_not(run), why_not(run, name="load")) == (True, 'the step "load" is not an approval')
    requests = []

    def receiver(run, workflow, **_):
        requests.append((run.reason, workflow.id))

    signals.approval_requested.connect(receiver)
    engine.execute(step(run, "load"))
    assert (requests, why_not(run)) == ([('waiting for approval by "finance"', run.id)], "")
    for _ in range(2):
        assert answer(run, note="fine\0").output["by"] == "console:ann"
    with pytest.raises(RefusedError, match="already approved by console:ann"):
        answer(run, "console:bob", refuse=True)
    assert engine.statuses("flow") == ["succeeded"]
    change = Change.objects.get(action="approved")
    assert (change.actor, change.job_name, change.detail["note"]) == ("console:ann", "flow", step(run).output["note"])


def test_nobody_who_started_an_attempt_may_answer_from_any_interface(clock):
    define(schedule="@hourly", wait=FINANCE)
    slot = at("2026-05-31 23:00")
    first = engine.start_workflow(backfills.backfill("flow", slot, slot, actor="cli:sam").runs[0])
    assert "you started this run" in why_not(first, "console:Sam")
    answer(first, refuse=True, note="off by 20")
    first.refresh_from_db()
    assert (step(first).cause, first.reason) == ("refused", 'the step "wait" failed: refused by console:ann: off by 20')
    second = engine.start_workflow(reruns.run_again(first, actor="token:ci"))
    for actor in ("cli:sam", "token:ci"):
        with pytest.raises(approvals.NotAnApproverError, match="you started"):
            answer(second, actor, groups=None)
    assert answer(second, "token:sam").status == "succeeded"


def test_whoever_started_the_job_that_it_follows_may_not_answer(db):
    engine.define()
    define(schedule="after job", wait=FINANCE)
    engine.execute(engine.operations.run_now("job", actor="console:ann"))
    assert "you started" in why_not(engine.start_workflow(engine.runs("flow")[0]))


def test_an_answer_after_the_timeout_is_refused_even_before_beat_has_seen_it(clock):
    define(wait=FINANCE)
    run = start()
    clock.advance(hours=1)
    with pytest.raises(RefusedError, match="timed out"):
        answer(run)


def test_the_command_answers_for_any_group_but_not_ones_own_run(db):
    define(wait=FINANCE)
    assert "you started" in steadybeat("approve", start(actor=project.actor()).id, "wait", status=1).output
    run = start()
    assert 'did you mean "wait"' in steadybeat("approve", run.id, "wiat", status=1).output
    assert "over the limit" in steadybeat("approve", run.id, "wait", "--note", "x" * 1001, status=1).output
    steadybeat("approve", run.id, "wait", "--refuse", "--note", "no")
    assert step(run).output == {"approved": False, "by": project.actor(), "note": "no"}


def test_the_group_decides_in_the_api_and_not_the_role(db):
    define(wait=FINANCE)
    paths = [f"/runs/{start().id}/approve" for _ in range(2)]
    with api.as_a_host():
        api.Api("admin").post(paths[0], {"step": "wait"}, expect=403)
        secret = steadybeat("token", "create", "erp", "--group", "finance").stdout.strip()
        assert tokens.verify(secret).groups == ["finance"]
        done = api.Api().post(paths[0], {"step": "wait"}, headers={"Authorization": f"Bearer {secret}"})
        assert (done["status"], done["output"]["by"]) == ("succeeded", "token:erp")

        ann = api.Api(user=accounts.create_user("ann", "a long enough password", Role.VIEWER))
        ann.client.handler.enforce_csrf_checks = False
        steadybeat("user", "add-to-group", "ann", "finance")
        assert json.loads(steadybeat("user", "list", "--json").stdout)[0]["groups"] == ["finance"]
        steadybeat("user", "remove-from-group", "ann", "finance")
        assert "not in the group" in steadybeat("user", "remove-from-group", "ann", "finance", status=1).output
        ann.post(paths[1], {"step": "wait"}, expect=403)
        steadybeat("user", "add-to-group", "ann", "finance")
        assert ann.post(paths[1], {"step": "wait", "note": "ok"})["output"]["note"] == "ok"
