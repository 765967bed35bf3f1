"""How often processes show that they are alive. Everything scales with the lease."""

from datetime import timedelta
from functools import cache

from steadybeat.config import number_option


@cache
def lease() -> timedelta:
    """How long a run or a process may go without a sign of life before it counts as gone."""
    return timedelta(seconds=number_option("LEASE_SECONDS", 20, least=2))


def heartbeat() -> timedelta:
    return lease() / 10
