from celery import Celery

from steadybeat.tasks.broker.monitor import RECOVERY_PERIOD, BrokerMonitor
from tests.support.waiting import wait_for


def test_a_broker_that_answers_but_refuses_messages_is_one_long_outage(clock, caplog):
    watch = BrokerMonitor(Celery(broker="memory://", set_as_current=False))
    began = clock.now
    for _ in range(5):
        watch.report_down(OSError("No space left on device"))
        assert watch.down_since == began
        clock.advance(seconds=1)
        watch.check()
        assert watch.down_since is None

    clock.set(clock.now + RECOVERY_PERIOD)
    wait_for(lambda: watch.check() or "The broker is back." in caplog.messages)
    assert len(caplog.messages) == 2
    watch.report_down(OSError("Connection refused"))
    assert watch.down_since == clock.now
