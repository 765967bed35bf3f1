from steadybeat.ledger import operations
from tests.support import engine
from tests.support.alerting import fail, raised


def test_a_job_that_paused_itself_is_reminded_of_unlike_one_that_an_operator_paused(clock):
    engine.define("itself", pause_after=2)
    engine.define("by-hand")
    for name in ("itself", "by-hand"):
        fail(name, times=2)
    operations.pause("by-hand", actor="test")
    clock.advance(hours=25)
    assert engine.job("itself").paused
    assert ("reminder" in raised("itself"), "reminder" in raised("by-hand")) == (True, False)
