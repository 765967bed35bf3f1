"""What Flower leaves out: secrets for everyone, and tasks' positional arguments for viewers."""

import re
from collections.abc import Callable
from typing import Any

from steadybeat.executors.jobs.redaction import without_secrets
from steadybeat.executors.registry import CELERY_PREFIX
from steadybeat.executors.secrets import MASK
from steadybeat.tasks.broker import messages
from steadybeat.tasks.compat import celery

Task = dict[str, Any]

_URL_SECRETS = re.compile(r"(?<=://)[^\s;]*(?=@)|(?<=\?)[^\s;]+")
_NO_ARGUMENTS: tuple[object, ...] = (None, "", "()", "[]", "{}", (), [], {})


def reply_for_all(command: str, reply: Any) -> Any:
    """A worker's reply to an inspect command, without secrets."""
    if command == "conf":
        # A Django project's worker reports all of the project's settings, and Celery hides only some by name.
        return _redact_urls({key: value for key, value in reply.items() if _is_celery_setting(key)})
    if command == "stats" and "broker" in reply:
        return reply | {"broker": _redact_urls(celery.without_hidden_settings(reply["broker"]))}
    return _with_each_task(command, reply, _without_secret_arguments)


def reply_for_viewers(command: str, reply: Any) -> Any:
    return _with_each_task(command, reply, task_for_viewers)


def task_for_viewers(task: Task) -> Task:
    """A copy of an event, or of a task in a worker's reply. A positional argument has no name to tell a secret by."""
    # Celery's own tasks, such as those of `chunks` and `starmap`, take other tasks' positional arguments by keyword.
    is_built_in = any(str(task.get(key)).startswith("celery.") for key in ("name", "type"))
    hidden = ("args", "kwargs") if is_built_in else ("args",)
    return task | {key: MASK for key in hidden if task.get(key) not in _NO_ARGUMENTS}


def _with_each_task(command: str, reply: Any, change: Callable[[Task], Task]) -> Any:
    if not isinstance(reply, list):  # An error.
        return reply
    if command == "scheduled":
        return [entry | {"request": change(entry["request"])} for entry in reply]
    return list(map(change, reply)) if command in ("active", "reserved") else reply


def _without_secret_arguments(task: Task) -> Task:
    """For a job's task that has not started, Celery reports the arguments themselves, and not the text to show."""
    if not (messages.ledger_id(task.get("id")) and isinstance(task.get("kwargs"), dict)):
        return task
    arguments = {"args": list(task["args"]), "kwargs": task["kwargs"]}
    return task | dict(without_secrets(CELERY_PREFIX + task["type"], arguments, MASK))


def _is_celery_setting(setting: str) -> bool:
    name = setting.lower().removeprefix("celery_")
    return celery.has_setting(name) and name != "beat_schedule"  # beat_schedule holds tasks' arguments.


def _redact_urls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redact_urls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_urls(item) for item in value]
    return _URL_SECRETS.sub(MASK, value) if isinstance(value, str) and "://" in value else value
