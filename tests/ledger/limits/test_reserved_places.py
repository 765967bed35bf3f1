"""A run has been granted its place, but an edit fills the semaphore before a worker takes the run."""

import pytest

from tests.support.engine import claim, define, execute, report, run_now, statuses, tick

pytestmark = pytest.mark.every_database


def reserve(name):
    """Returns a run that has waited for its place, and has it now."""
    first = claim(run_now(name))
    assert claim(run_now(name)) is None
    report(first)
    [reserved] = tick()
    return reserved


def test_it_waits_for_a_running_body_whose_job_is_given_the_lock(clock):
    define("other")
    running = claim(run_now("other"))
    define(overlap="allow", locks=["bank"])
    reserved = reserve("job")
    define("other", locks=["bank"])
    assert claim(reserved) is None
    report(running)
    assert [execute(run).id for run in tick()] == [reserved.id]


def test_it_waits_for_a_body_that_started_while_the_concurrency_was_lifted(clock):
    define(overlap="allow", concurrency=1)
    reserved = reserve("job")
    define(overlap="allow")
    running = claim(run_now())
    define(overlap="allow", concurrency=1)
    assert claim(reserved) is None
    report(running)
    execute(*tick())
    assert statuses() == ["succeeded"] * 3
