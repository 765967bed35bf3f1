"""The values that the rules choose from. They are few, so that jobs, keys and locks often meet."""

from hypothesis import strategies as st

from tests.stateful.model import EVERY, MINUTES_BETWEEN_SLOTS, SECOND_DELAY

JOB_NAMES = ("a", "b")
CYCLING_JOB = "cycle"
"""The second-delay job. Its slots follow from its runs, so it keeps its schedule."""

_POLICIES = {
    "overlap": ["allow", "allow", "queue", "replace"],
    "misfire": ["all", "skip"],
    "retry": [{"attempts": 2, "delay": "5s"}, {"attempts": 3, "delay": "40s"}],
    "concurrency": [{"limit": 1}, {"limit": 2}, {"limit": 1, "per": "shop"}],
    "rate": [{"limit": "3/m"}, {"limit": "2/m", "per": "shop"}],
    "locks": [{"bank": 1}, {"bank": 2}, {"books": 1}, {"bank": 2, "books": 1}],
    "expires": ["90s"],
    "pause_after": [2],
    "keep_runs": [1],
    "keep_for": ["1m"],
    "tags": [["eu"]],
}
_ENQUEUE_OPTIONS = [{}, {"key": "k"}, {"key": "l"}, {"priority": 1}, {"delay": 30}, {"key": "k", "debounce": 10}]
_SCHEDULES = [*MINUTES_BETWEEN_SLOTS, EVERY, "manual"]
_SETTINGS = [(key, value) for key, values in _POLICIES.items() for value in values]

names = st.sampled_from([*JOB_NAMES, *JOB_NAMES, CYCLING_JOB])
definitions = st.builds(
    lambda schedule, settings: {"schedule": schedule, **dict(settings)},
    st.sampled_from(_SCHEDULES),
    st.lists(st.sampled_from(_SETTINGS), min_size=1, max_size=5),
)
changes = st.sampled_from([*_SETTINGS, *(("schedule", each) for each in _SCHEDULES), ("enabled", False)])
tags = st.sampled_from([None, "eu"])
calls = st.lists(st.tuples(st.integers(0, 1), st.sampled_from(_ENQUEUE_OPTIONS)), min_size=1, max_size=4)
"""Each is a shop, and the options of `enqueue`."""
seconds = st.sampled_from([60, 1, 6, 25, 45, 200])
outcomes = st.sampled_from(["succeeded", "failed"])
positions = st.integers(0, 11)


def pick(items, position):
    """Counted from the newest."""
    return items[-1 - position % len(items)]


def fitted(name, fields):
    if name != CYCLING_JOB:
        return fields
    allowed = {key: value for key, value in fields.items() if key != "concurrency" and value != "allow"}
    return allowed | {"schedule": SECOND_DELAY}
