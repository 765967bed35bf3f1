"""Sends through Apprise, without its leaks and its false successes."""

import inspect
import json
import logging
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote

import requests
from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType, OverflowMode

from steadybeat.alerts.delivery.messages import Message, plain
from steadybeat.executors.outcome import REASON_LIMIT
from steadybeat.executors.secrets import MASK
from steadybeat.executors.text import storable_text, suggestion

ANSWER_SECONDS = 30
"""Apprise waits 4 s. A slow service that has taken the message would then be sent it again."""
_TALKATIVE = ("apprise", "urllib3", "oauthlib", "requests_oauthlib")
_SHORTEST_SECRET = 4

_complaints: ContextVar[list[str] | None] = ContextVar("steadybeat_complaints", default=None)
_sending: ContextVar[Message | None] = ContextVar("steadybeat_sending", default=None)


class Service:
    """One Apprise URL. Raises ValueError, in words that hold no part of it, if it is unusable."""

    def __init__(self, url: str) -> None:
        self._secrets = _secrets_in(url)
        self._lock = threading.Lock()
        with _overheard() as complaints, suppress(Exception):
            self._plugin: Any = None
            self._plugin = Apprise.instantiate(url, asset=_asset())
        if self._plugin is None or any(map(_drops_a_recipient, complaints)):
            raise ValueError(self._fault(url.partition("://")[0].lower(), complaints))
        kind = type(self._plugin)
        self.is_pager = kind.__name__ == "NotifyPagerDuty"
        if stand_in := _STAND_INS.get(kind.__name__):
            vars(sys.modules[kind.__module__])["requests"] = stand_in
        if not re.search("[?&]rto=", url):
            self._plugin.socket_read_timeout = max(self._plugin.socket_read_timeout, ANSWER_SECONDS)
        self._apprise = Apprise(self._plugin)
        if self._plugin.overflow_mode == OverflowMode.UPSTREAM:  # The service would refuse a long message for ever.
            self._plugin.overflow_mode = OverflowMode.TRUNCATE

    def send(self, message: Message) -> str:
        """The error, or empty if the service took the message."""
        kind = NotifyType.SUCCESS if message.is_success else NotifyType.FAILURE if message.page else NotifyType.INFO
        with self._lock, _overheard() as complaints:
            token = _sending.set(message)
            try:
                # Declared as text, it is escaped for services that read markup. Older plugins leave that to `Apprise`.
                if self._apprise.notify(message.body, message.title, kind, body_format=NotifyFormat.TEXT):
                    return ""
            except Exception as error:
                complaints.append(f"{type(error).__name__}: {error}")
            finally:
                _sending.reset(token)
        return self._without_secrets(" ".join(complaints)) or "the service did not take the message"

    def _fault(self, scheme: str, complaints: list[str]) -> str:
        from apprise.manager_plugins import NotificationManager

        schemes = NotificationManager().schemas()  # type: ignore[no-untyped-call]
        if scheme in ("http", "https"):
            return "Apprise does not know this address; for a plain webhook use json:// or jsons://"
        if scheme not in schemes:
            return f"Apprise has no service {scheme}://{suggestion(scheme, schemes)}"
        return f"not a usable {scheme}:// URL. {self._without_secrets(complaints[0] if complaints else '')}".strip()

    def _without_secrets(self, text: str) -> str:
        text = re.sub(r"\w+://\S+", MASK, text)
        return plain(storable_text(self._secrets.sub(MASK, text)))[:REASON_LIMIT]


def _asset() -> AppriseAsset:
    """With a time limit, which it has from version 2, Apprise sends from one pool that slow services can fill."""
    has_limit = "service_timeout" in inspect.signature(AppriseAsset).parameters
    return AppriseAsset(service_timeout=0) if has_limit else AppriseAsset()


def _secrets_in(url: str) -> re.Pattern[str]:
    """Any part of a URL may be the key, its host included."""
    rest = re.sub(r"[?&]\w+=", "/", url.partition("://")[2])
    parts = {part for text in (rest, unquote(rest)) for part in re.split(r"[/:@?&=,#]", text)}
    patterns = [
        re.escape(part) if len(part) >= _SHORTEST_SECRET else rf"\b{re.escape(part)}\b"
        for part in sorted(filter(None, parts), key=len, reverse=True)
    ]
    return re.compile("|".join([*patterns, re.escape(url)]), re.IGNORECASE)


def _drops_a_recipient(complaint: str) -> bool:
    """Apprise accepts such a URL, and then notifies fewer people than it names."""
    return complaint.startswith(("Dropped invalid", "Dropping invalid"))


def _divert(record: logging.LogRecord) -> bool:
    complaints = _complaints.get()
    if complaints is not None and record.levelno >= logging.WARNING:
        error = record.exc_info and record.exc_info[1]
        complaints.append(f"{type(error).__name__}: {error}" if error else record.getMessage())
    return complaints is None


@contextmanager
def _overheard() -> Iterator[list[str]]:
    """Keep this thread's requests out of logs and out of Sentry, which both would show URLs. Gives the warnings."""
    for name in list(logging.root.manager.loggerDict):
        if name.split(".")[0] in _TALKATIVE:
            logging.getLogger(name).addFilter(_divert)
    with ExitStack() as stack:
        if sentry := sys.modules.get("sentry_sdk"):
            stack.enter_context(sentry.isolation_scope())  # Breadcrumbs go to this copy, which is thrown away.
        complaints: list[str] = []
        stack.callback(_complaints.reset, _complaints.set(complaints))
        yield complaints


class _Requests:
    """Stands in for `requests` in a plugin. What a host sends through the same plugin passes unchanged."""

    def __getattr__(self, name: str) -> Any:
        return getattr(requests, name)


class _RequestsThatReadErrorCodes(_Requests):
    """For bots that refuse a message with HTTP 200."""

    def post(self, *args: Any, **kwargs: Any) -> Any:
        response = requests.post(*args, **kwargs)
        complaints = _complaints.get()
        if complaints is not None and response.ok and (answer := response.json()).get("errcode"):
            complaints.append(f"The bot refused the message with code {answer['errcode']}, {answer.get('errmsg')}.")
            raise requests.RequestException
        return response


class _RequestsThatNameIncidents(_Requests):
    """For PagerDuty, whose plugin can neither name an incident nor resolve one in most releases."""

    def post(self, *args: Any, **kwargs: Any) -> Any:
        if message := _sending.get():
            action = "resolve" if message.is_success else "trigger"
            incident = {"event_action": action, "dedup_key": f"steadybeat-{message.page or 'test'}"}
            kwargs["data"] = json.dumps(json.loads(kwargs["data"]) | incident)
        return requests.post(*args, **kwargs)


_STAND_INS = {
    "NotifyDingTalk": _RequestsThatReadErrorCodes(),
    "NotifyWeComBot": _RequestsThatReadErrorCodes(),
    "NotifyPagerDuty": _RequestsThatNameIncidents(),
}
