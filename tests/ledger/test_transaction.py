"""What a `Transaction` is asked to write is written, or raises."""

from datetime import timedelta

import pytest

from steadybeat.ledger.models import Change, Job, Node
from steadybeat.ledger.transaction import transaction
from tests.support.engine import define, job

pytestmark = pytest.mark.every_database


def test_a_callable_default_is_evaluated_for_each_row(clock):
    with transaction() as txn:
        times = dict.fromkeys(("started_at", "seen_at", "steady_since"), txn.now)
        first, second = (txn.add(Node, role="worker", name=name, **times) for name in "ab")
        first.queues.append("mine")
    assert first.id != second.id
    assert dict(Node.objects.values_list("name", "queues")) == {"a": ["mine"], "b": []}


def test_a_value_for_an_unknown_column_is_refused(clock):
    with pytest.raises(TypeError, match="Change has no column actr"), transaction() as txn:
        txn.add(Change, at=txn.now, actr="someone")


@pytest.mark.parametrize("has_read_the_clock", [False, True])
def test_now_may_stand_anywhere_in_a_condition_and_more_than_once(clock, has_read_the_clock):
    for name, hours in (("past", -1), ("future", 1), ("other", -1)):
        Job.objects.filter(pk=define(name).pk).update(next_run_at=clock.now + timedelta(hours=hours))
    where = (
        "name <> %s AND executor LIKE 'no%%s' IS NOT TRUE AND next_run_at <= {now} AND version = %s AND anchor <= {now}"
    )
    with transaction() as txn:
        if has_read_the_clock:
            assert txn.now == clock.now
        assert [found.name for found in txn.lock(Job, where, ["other", 1])] == ["past"]


def test_an_assignment_to_an_unread_column_is_written_and_leaves_other_rows_alone(clock):
    for name in "abc":
        define(name, description="before")
    with transaction() as txn:
        a, b, c = txn.lock(Job, "TRUE ORDER BY name")
        a.description = "after"
        b.settings = {"key": 1}
        c.paused = True
    stored = Job.objects.order_by("name").values_list("description", "settings", "paused")
    assert list(stored) == [("after", {}, False), ("before", {"key": 1}, False), ("before", {}, True)]


def test_a_row_that_is_locked_again_whole_keeps_its_changes_and_gains_its_columns(clock):
    define(description="before")
    with transaction() as txn:
        [first] = txn.lock(Job, "TRUE")
        first.paused = True
        assert txn.lock_job_named("job") is first
        assert (vars(first)["description"], txn.changed(first)) == ("before", ["paused"])
        first.description = "after"
    assert (job().description, job().paused) == ("after", True)


def test_a_json_value_that_is_edited_in_place_is_written_at_each_flush(clock):
    with transaction() as txn:
        locked = txn.lock_job(define().pk)
        locked.tallies["day"] = [1]
        txn.flush()
        assert (job().tallies, txn.changed(locked)) == ({"day": [1]}, [])
        locked.tallies["day"].append(2)
    assert job().tallies == {"day": [1, 2]}
