import pytest

from tests.support import engine, periodic


@pytest.mark.parametrize(
    ("time", "old", "new"),
    [
        ("23:00", "UTC", "Asia/Tokyo"),
        ("01:00", "UTC", "America/Denver"),
        ("10:30", "Pacific/Kiritimati", "Pacific/Niue"),
    ],
)
def test_a_change_of_zone_keeps_the_counts_of_today_and_yesterday(clock, time, old, new):
    def succeed(times):
        for _ in range(times):
            engine.execute(engine.run_now())

    def successes():
        return [engine.job().tally(clock.now, days_ago=days).succeeded for days in (0, 1)]

    clock.set(time)
    engine.define(timezone=old)
    succeed(1)
    clock.advance(days=1)
    succeed(2)
    engine.define(timezone=new)
    assert successes() == [2, 1]
    succeed(1)
    assert successes() == [3, 1]
    clock.advance(days=1)
    assert successes() == [0, 3]


def test_so_does_a_change_of_a_periodic_tasks_zone(clock):
    clock.set("22:59")
    periodic.switch()
    periodic.create(**periodic.cron("0 * * * *"))
    clock.set("23:00")
    engine.tick()
    periodic.edit(**periodic.cron("0 * * * *", "Asia/Tokyo"))
    assert (engine.job().timezone, engine.job().tally(clock.now).triggered) == ("Asia/Tokyo", 1)
