"""The database's clock is placed on the monotonic one as closely as can be, and never too late."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadybeat.ledger.runs.clock_readings import DRIFT, ClockReadings
from tests.support.clock import at

seconds = st.floats(0, 2)


def shown(elapsed):
    return at("00:00") + timedelta(seconds=elapsed)


@given(st.lists(st.tuples(seconds, seconds, seconds)), st.floats(-DRIFT / 2, DRIFT / 2))
def test_a_reading_is_placed_between_the_question_and_the_true_moment(exchanges, drift):
    readings, answered = ClockReadings(), 0
    for pause, there, back in exchanges:
        asked = answered + pause
        read, answered = asked + there, asked + there + back
        assert (
            asked
            <= readings.monotonic_time_of(shown(read * (1 + drift)), asked=asked, answered=answered)
            <= read + 1e-5
        )


def test_a_quick_reading_corrects_a_slow_one():
    readings = ClockReadings()
    readings.monotonic_time_of(shown(0), asked=100, answered=100.001)
    assert readings.monotonic_time_of(shown(0.1), asked=100.05, answered=100.2) == pytest.approx(100.1, abs=0.001)


@pytest.mark.parametrize("jump", [-60, 60])
def test_readings_from_before_a_jump_of_the_clock_do_not_count(jump):
    readings = ClockReadings()
    readings.monotonic_time_of(shown(0), asked=100, answered=100.001)
    assert readings.monotonic_time_of(shown(0.1 + jump), asked=100.05, answered=100.2) == 100.05
