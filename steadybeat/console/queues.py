"""The queues that a scope may know of. A queue's name may tell what another team runs."""

import json
from collections.abc import Callable

from steadybeat.ledger import queries
from steadybeat.ledger.models import Scope
from steadybeat.tasks import project
from steadybeat.tasks.broker import messages


def known_to(scope: Scope) -> Callable[[str], bool]:
    """Tells whether a queue is the default one, or is named by one of the scope's jobs or unfinished runs."""
    if scope.is_everything:
        return lambda _name: True
    names = {messages.default_queue(project.celery_app())}
    with_queue = queries.jobs(scope, state="current").filter(policy_json__contains='"queue"')
    for policy in map(json.loads, set(with_queue.values_list("policy_json", flat=True))):
        names.update(each.get("queue") for each in (policy, *policy.get("steps", {}).values()))
    # Celery's routes, and a task's options, choose a queue only when the run is sent.
    names.update(scope.sift(queries.admitted(), with_steps=True).values_list("queue", flat=True).distinct())
    return names.__contains__
