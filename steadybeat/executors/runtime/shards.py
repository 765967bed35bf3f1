"""The parts of a sharded or broadcast run, each of which executes the executor's body, and their combined output."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from steadybeat.executors.context import Shard
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.runtime.part_keys import KeyedItem, keyed
from steadybeat.executors.runtime.parts import PartResult

SHARDS = "shards"
WORKERS = "workers"


def are_used_by(policy: Policy) -> bool:
    return policy.broadcast or policy.shards is not None


def keyed_items(run_key: str, level: str, count_or_parameters: int | Sequence[Any]) -> Iterator[KeyedItem]:
    """One item for each part: its `Shard` as a dict, with an idempotency key."""
    parameters = [None] * count_or_parameters if isinstance(count_or_parameters, int) else count_or_parameters
    items = (asdict(Shard(index, len(parameters), value)) for index, value in enumerate(parameters))
    return keyed(run_key, 0, ((level, item) for item in items))


def outputs(policy: Policy, results: Iterable[PartResult]) -> list[Any]:
    """The output of a run whose executor has no `reduce`: one entry for each worker or shard."""
    # Select by depth and not by level, because a shard may map a level of the same name.
    own = (result for result in results if not result.depth)
    if policy.broadcast:
        return [{"worker": part.item["parameter"], "status": part.status, "output": part.output} for part in own]
    return [part.output for part in own]
