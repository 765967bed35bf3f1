"""STATEFUL_SEED and STATEFUL_EXAMPLES give other and longer runs, and STATEFUL_SHRINK=1 shortens a failing example."""

import os

import pytest

EXAMPLES = {"sqlite": 30, "postgres": 10, "mariadb": 4}


@pytest.mark.every_database
@pytest.mark.timeout(0 if any(name.startswith("STATEFUL_") for name in os.environ) else 180)
def test_promises_and_counters_hold_after_each_step_and_everything_drains(explore, vendor):
    seed = os.environ.get("STATEFUL_SEED", "1")
    explore(int(os.environ.get("STATEFUL_EXAMPLES", EXAMPLES[vendor])), seed=f"{seed} on {vendor}")
