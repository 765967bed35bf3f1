"""Whether beats, workers and the broker are alive, according to the heartbeats in the ledger."""

from dataclasses import dataclass
from datetime import datetime

from steadybeat.ledger import nodes
from steadybeat.ledger.models import Node, NodeKind, Scope


@dataclass(frozen=True)
class Vitals:
    beats: list[Node]
    workers: list[Node]
    shows_depths: bool
    """A queue's depth counts the messages of all teams."""

    @classmethod
    def at(cls, scope: Scope, now: datetime) -> "Vitals":
        beats, workers = (list(nodes.live(role, now).order_by("name")) for role in (NodeKind.BEAT, NodeKind.WORKER))
        return cls(beats, workers, scope.is_everything)

    @property
    def last_tick(self) -> datetime | None:
        return max((beat.seen_at for beat in self.beats), default=None)

    @property
    def accepting(self) -> list[Node]:
        return [worker for worker in self.workers if not worker.stopping_since]

    @property
    def stopping(self) -> list[Node]:
        """They end their runs, and take no more."""
        return [worker for worker in self.workers if worker.stopping_since]

    @property
    def capacity(self) -> int:
        return sum(worker.concurrency for worker in self.accepting)

    @property
    def broker_down_since(self) -> datetime | None:
        """Only beats monitor the broker. It counts as down only if no live beat reaches it."""
        times = [beat.broker_down_since for beat in self.beats if beat.broker_down_since]
        return max(times) if times and len(times) == len(self.beats) else None

    @property
    def broker_up(self) -> bool | None:
        """None while no beat is alive to check."""
        return not self.broker_down_since if self.beats else None

    @property
    def queue_depths(self) -> dict[str, int]:
        if not self.shows_depths:
            return {}
        connected = sorted((beat for beat in self.beats if not beat.broker_down_since), key=lambda beat: beat.seen_at)
        return {queue: depth or 0 for beat in connected for queue, depth in beat.queue_depths.items()}

    @property
    def waiting(self) -> int:
        return sum(self.queue_depths.values())
