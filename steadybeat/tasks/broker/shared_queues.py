"""Alerts on a queue that is shared with a worker without Steadybeat, since a lost message would go unnoticed there."""

import time

from celery import Celery

from steadybeat.alerts import platform
from steadybeat.alerts.settings import project_rules
from steadybeat.config import list_option
from steadybeat.config.mode import is_standalone
from steadybeat.ledger import nodes
from steadybeat.tasks.broker import other_workers

RULE = "shared-queue"


class SharedQueues:
    def __init__(self, app: Celery) -> None:
        self._app = app
        self._next_check = 0.0

    def find(self) -> set[str]:
        """The queues of workers without Steadybeat. Those that were not declared as such get an incident."""
        if is_standalone():
            return set()
        declared = set(list_option("OUTSIDE_QUEUES"))
        found = other_workers.served_queues(self._app) - declared
        for queue in nodes.known_queues():
            summary = (
                f'A worker without Steadybeat takes tasks from the queue "{queue}", so their failures and lost '
                "messages raise no alert. Give it Steadybeat, or accept this by naming the queue in "
                "STEADYBEAT_OUTSIDE_QUEUES."
            )
            settle = project_rules().recover_after
            platform.set_condition(_key(queue), active=queue in found, rule=RULE, summary=summary, settle=settle)
        return declared | found

    def check_open_incidents(self) -> None:
        """Once such a worker has gone, no missing task prompts another search."""
        if is_standalone() or time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + 2 * nodes.lease().total_seconds()
        if platform.is_any_open(map(_key, nodes.known_queues())):
            self.find()


def _key(queue: str) -> str:
    return f"{RULE}:{queue}"
