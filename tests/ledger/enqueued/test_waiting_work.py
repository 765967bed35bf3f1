"""What makes a process stop claiming the runs of one job."""

import pytest

from steadybeat import enqueue, enqueue_many
from steadybeat.ledger import operations
from steadybeat.ledger.enqueued import waiting_work
from tests.support.engine import claim, define, pull, report, run_now, tick

pytestmark = pytest.mark.every_database


def test_a_message_waits_from_being_sent_until_it_is_claimed(db):
    own = define().pk
    run_now()
    (run,) = tick()
    assert waiting_work.has_messages(["default", "mail"], own)
    assert not waiting_work.has_messages(["mail"], own)
    claim(run)
    assert not waiting_work.has_messages(["default"], own)


def test_a_run_that_the_gate_has_released_is_for_its_jobs_own_process_to_take(db):
    own = define(concurrency=1).pk
    enqueue_many("job", [{}] * 2)
    (first,) = pull(2)
    report(first)
    (second,) = tick()
    assert waiting_work.released_runs(own, "default", 5) == [second.id]
    assert not waiting_work.has_messages(["default"], own)
    assert waiting_work.has_messages(["default"], own + 1)


def test_another_job_comes_first_if_it_is_more_urgent_or_has_no_process(db):
    def other_comes_first(serves=lambda job: True):
        return waiting_work.has_other_job(own.pk, serves)

    define("other", overlap="allow")
    own = define(overlap="allow")
    enqueue("job")
    enqueue("other", priority=-1)
    assert not other_comes_first()

    enqueue_many("other", [{}] * 2)
    assert other_comes_first()
    assert not other_comes_first(serves=lambda job: False)
    assert [each.job.name for each in pull()] == ["other"]
    assert not other_comes_first()

    enqueue("other", priority=1)
    assert other_comes_first()
    operations.pause("other", actor="test")
    assert not other_comes_first()
