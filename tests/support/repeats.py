"""Repeats runs, and prunes them."""

from steadybeat.ledger import queries
from steadybeat.ledger.on_demand import reruns
from steadybeat.ledger.upkeep import pruning, sweeps


def again(run, **options):
    return reruns.run_again(queries.get_run(run.id), actor="test", **options)


def prune_all(clock):
    """Includes the visits that one visit leads to. Fails if pruning spins."""
    for _ in range(3):
        clock.advance(minutes=2)
        assert not all(pruning.prune() | sweeps.sweep() for _ in range(50))
