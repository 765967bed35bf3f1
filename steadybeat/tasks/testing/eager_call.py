"""Executes a plain Celery task without a message."""

import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import signals, states
from celery.exceptions import Retry
from kombu.utils.json import dumps

from steadybeat.executors.context import RunContext
from steadybeat.ledger.runs.plain_tasks import Message
from steadybeat.tasks.plain.call import PlainCall


class EagerCall:
    def __init__(self, app: Any, call: PlainCall) -> None:
        self._app = app
        self._call = call
        self.retry: Message | None = None
        """The message that a worker would have published, if the task has called `retry`."""

    def apply(self, run: RunContext) -> Any:
        call = self._call
        task = self._app.tasks[call.name]
        signals.task_postrun.connect(self._hold_back_retry)
        try:
            result = task.apply(call.args, call.kwargs, **call.options | {"throw": False})
        finally:
            signals.task_postrun.disconnect(self._hold_back_retry)
        if self.retry or result.state not in (states.SUCCESS, states.IGNORED):
            raise getattr(result.result, "exc", None) or result.result
        is_kept = call.run.step_id or not call.options.get("ignore_result", task.ignore_result)
        return result.result if is_kept and result.state == states.SUCCESS else None

    def _hold_back_retry(self, task_id: str, retval: Any, **_: Any) -> None:
        """Celery would execute an eager task's retry at once. It is an attempt of its own, after its countdown."""
        retry: Any = retval
        if isinstance(retval, Retry) and task_id == self._call.options["task_id"] and (signature := retry.sig):
            retry.sig = None
            when = retry.when or 0
            wait = when.astimezone(UTC) - datetime.now(UTC) if isinstance(when, datetime) else timedelta(seconds=when)
            self.retry = Message(
                identity=f"{uuid.uuid4().hex}:{signature.options['retries']}",
                follows=self._call.run.message_identity,
                arguments=dumps([signature.args, signature.kwargs]),
                wait=max(wait, timedelta()),
            )
