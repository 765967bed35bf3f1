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
PREFIX = f"{RULE}:"
LEASES_TO_SETTLE = 15
"""A busy worker may leave several requests unanswered."""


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
        shared = found & nodes.known_queues()
        settle = max(project_rules().recover_after, LEASES_TO_SETTLE * nodes.lease())
        for queue in shared | {subject.removeprefix(PREFIX) for subject in platform.open_subjects(PREFIX)}:
            summary = (
                f'A worker without Steadybeat takes tasks from the queue "{queue}", so their failures and lost '
                "messages raise no alert. Give it Steadybeat, or accept this by naming the queue in "
                "STEADYBEAT_OUTSIDE_QUEUES."
            )
            platform.set_condition(PREFIX + queue, active=queue in shared, rule=RULE, summary=summary, settle=settle)
        return declared | found

    def check_open_incidents(self) -> None:
        """Once such a worker has gone, no missing task prompts another search."""
        if is_standalone() or time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + 2 * nodes.lease().total_seconds()
        if platform.open_subjects(PREFIX):
            self.find()
