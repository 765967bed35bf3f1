"""What the project schedules, and what Steadybeat must record of each."""

import json
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

TYPED = [datetime(2027, 1, 1, tzinfo=UTC), Decimal("1.50"), UUID(int=7), b"\xff", "naïve ✓", 2**70, 0.1, None]
DELAY_SECONDS = 8
"""Longer than it takes to give up a message that is in no queue."""


@dataclass
class Case:
    task: str
    runs: list[str]
    """The statuses of its attempts."""
    executions: int = 1
    args: list = field(default_factory=list)
    """After the case's name, which every task gets first."""
    kwargs: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    def as_entry(self, name, prefix):
        options = json.loads(json.dumps(self.options).replace("{}-", f"{prefix}-").replace("{}.", f"{prefix}."))
        return {"task": self.task, "schedule": 5, "args": [name, *self.args], "kwargs": self.kwargs, "options": options}


OK, FAILED = ["succeeded"], ["failed"]
CASES = {
    "typed arguments": Case("echo", OK, args=TYPED, kwargs={"nested": {"list": [1, {"a": TYPED[0]}]}}),
    "pickled": Case("pickled", OK, args=TYPED),
    "queue": Case("echo", OK, options={"queue": "{}-other", "priority": 5, "headers": {"tenant": "t1"}}),
    "exchange": Case("echo", OK, options={"exchange": "{}-work", "routing_key": "{}.other"}),
    "routed": Case("routed", OK),
    "annotated": Case("annotated", OK),
    "own options": Case("own options", OK),
    "registered late": Case("registered late", OK),
    "private": Case("private", OK),
    "tenanted": Case("tenanted", OK),
    "renumbered": Case("renumbered", ["sent"]),
    "cached": Case("cached", OK, 0),
    "once": Case("once", OK),
    "once, locked": Case("once", ["skipped"], 0),
    "strictly once, locked": Case("strictly once", ["skipped"], 0),
    "fails": Case("fail", FAILED),
    "recovers": Case("flaky", FAILED * 2 + OK, 3, args=[2]),
    "gives up": Case("flaky", FAILED * 3, 3, args=[9]),
    "retries elsewhere": Case("retry", FAILED + OK, 2, args=[{"queue": "{}-other"}]),
    "retries with headers": Case("retry", FAILED + OK, 2, args=[{"headers": {"tenant": "t2"}}]),
    "retries later": Case("retry", FAILED + OK, 2, args=[{"countdown": DELAY_SECONDS}]),
    "deferred": Case("deferred", FAILED * 3 + OK, 4, args=[3]),
    "paged": Case("paged", OK * 3, 3, args=[1, {"1": [2], "2": [3]}]),
    "fans out": Case("paged", OK * 3, 3, args=[1, {"1": [2, 2]}]),
    "overtaken": Case("overtaken", OK * 2, 2),
    "requeued": Case("requeued", FAILED + OK, 2),
    "sets FAILURE": Case("own state", FAILED, args=["FAILURE"]),
    "sets a state of its own": Case("own state", OK, args=["PARKED"]),
    "spawns a failure": Case("spawn", OK, 2),
    "replaced by a retry": Case("replace", FAILED + OK, 3, args=["flaky", ""]),
    **{
        f"replaced by {form}, {last}": Case("replace", runs, count, args=[form, last])
        for form, counts in {
            "task": (2, 2),
            "chain": (3, 3),
            "chain start": (3, 2),
            "group": (4, 3),
            "chord": (4, 4),
            "twice": (3, 3),
            "nested": (4, 3),
        }.items()
        for last, runs, count in zip(("echo", "fail"), (OK, FAILED), counts, strict=True)
    },
}
OF_ROWS = {
    "expiring": Case("echo", OK, options={"expire_seconds": 7200}),
}
OF_ENTRIES = {
    "two queues": Case("echo", ["sent"], 2, options={"exchange": "{}-news", "routing_key": "news.eu"}),
    "broadcast": Case("echo", ["sent"], options={"queue": "{}-everyone"}),
    "countdown": Case("echo", OK, options={"countdown": DELAY_SECONDS}),
    "expires": Case("echo", OK, options={"expires": 7200}),
    "limits": Case("echo", OK, options={"time_limit": 90, "soft_time_limit": 60, "shadow": "alias", "app_id": "shop"}),
    "encoded": Case("echo", OK, options={"serializer": "pickle", "compression": "bzip2", "delivery_mode": 1}),
    "private by option": Case("echo", OK, options={"ignore_result": True}),
    "linked": Case("echo", OK, 2, options={"link": {"task": "echo", "args": [], "kwargs": {}, "options": {}}}),
}


def rows():
    return CASES | OF_ROWS if "django_celery_beat" in os.environ["APPS"] else {}


def entries():
    return {} if rows() else CASES | OF_ENTRIES
