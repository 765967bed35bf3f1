"""Sends through Apprise. Keeps the secret URLs out of logs, and detects failures that Apprise reports as success."""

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

READ_TIMEOUT_SECONDS = 30
"""With Apprise's default of 4 s, a slow service that has accepted a message would get it again on the retry."""
_LOGGERS_WITH_URLS = ("apprise", "urllib3", "oauthlib", "requests_oauthlib")
_MIN_SECRET_LENGTH = 4

_warnings: ContextVar[list[str] | None] = ContextVar("steadybeat_warnings", default=None)
_sending: ContextVar[Message | None] = ContextVar("steadybeat_sending", default=None)


class Service:
    """One Apprise URL. If it is unusable, raises ValueError with a message that does not reveal the URL."""

    def __init__(self, url: str) -> None:
        self._secrets = _secrets_in(url)
        self._lock = threading.Lock()
        with _captured_warnings() as warnings, suppress(Exception):
            self._plugin: Any = None
            self._plugin = Apprise.instantiate(url, asset=_asset())
        if self._plugin is None or any(map(_drops_a_recipient, warnings)):
            raise ValueError(self._url_error(url.partition("://")[0].lower(), warnings))
        kind = type(self._plugin)
        self.is_pager = kind.__name__ == "NotifyPagerDuty"
        if patch := _REQUESTS_PATCHES.get(kind.__name__):
            vars(sys.modules[kind.__module__])["requests"] = patch
        if not re.search("[?&]rto=", url):
            self._plugin.socket_read_timeout = max(self._plugin.socket_read_timeout, READ_TIMEOUT_SECONDS)
        self._apprise = Apprise(self._plugin)
        # Otherwise the service would reject a long message on every retry.
        if self._plugin.overflow_mode == OverflowMode.UPSTREAM:
            self._plugin.overflow_mode = OverflowMode.TRUNCATE

    def send(self, message: Message) -> str:
        """Returns the error, or "" if the service accepted the message."""
        kind = NotifyType.SUCCESS if message.is_success else NotifyType.FAILURE if message.page else NotifyType.INFO
        with self._lock, _captured_warnings() as warnings:
            token = _sending.set(message)
            try:
                # The TEXT format gets the body escaped for services that parse markup. Older plugins do not
                # escape it themselves, so this goes through `Apprise` instead of the plugin.
                if self._apprise.notify(message.body, message.title, kind, body_format=NotifyFormat.TEXT):
                    return ""
            except Exception as error:
                warnings.append(f"{type(error).__name__}: {error}")
            finally:
                _sending.reset(token)
        return self._redact(" ".join(warnings)) or "the service did not take the message"

    def _url_error(self, scheme: str, warnings: list[str]) -> str:
        from apprise.manager_plugins import NotificationManager

        schemes = NotificationManager().schemas()  # type: ignore[no-untyped-call]
        if scheme in ("http", "https"):
            return "Apprise does not know this address; for a plain webhook use json:// or jsons://"
        if scheme not in schemes:
            return f"Apprise has no service {scheme}://{suggestion(scheme, schemes)}"
        return f"not a usable {scheme}:// URL. {self._redact(warnings[0] if warnings else '')}".strip()

    def _redact(self, text: str) -> str:
        text = re.sub(r"\w+://\S+", MASK, text)
        return plain(storable_text(self._secrets.sub(MASK, text)))[:REASON_LIMIT]


def _asset() -> AppriseAsset:
    """Turn off Apprise 2's timeout: with it, all sends share one thread pool, which slow services can exhaust."""
    has_limit = "service_timeout" in inspect.signature(AppriseAsset).parameters
    return AppriseAsset(service_timeout=0) if has_limit else AppriseAsset()


def _secrets_in(url: str) -> re.Pattern[str]:
    """A pattern for every part of the URL, since any part may be the secret, even the host."""
    rest = re.sub(r"[?&]\w+=", "/", url.partition("://")[2])
    parts = {part for text in (rest, unquote(rest)) for part in re.split(r"[/:@?&=,#]", text)}
    patterns = [
        re.escape(part) if len(part) >= _MIN_SECRET_LENGTH else rf"\b{re.escape(part)}\b"
        for part in sorted(filter(None, parts), key=len, reverse=True)
    ]
    return re.compile("|".join([*patterns, re.escape(url)]), re.IGNORECASE)


def _drops_a_recipient(warning: str) -> bool:
    """Apprise accepts a URL with an invalid recipient and skips that recipient. Its warning is the only sign."""
    return warning.startswith(("Dropped invalid", "Dropping invalid"))


def _capture_record(record: logging.LogRecord) -> bool:
    warnings = _warnings.get()
    if warnings is not None and record.levelno >= logging.WARNING:
        error = record.exc_info and record.exc_info[1]
        warnings.append(f"{type(error).__name__}: {error}" if error else record.getMessage())
    return warnings is None


@contextmanager
def _captured_warnings() -> Iterator[list[str]]:
    """Collect this thread's Apprise warnings, and keep its requests out of logs and Sentry, which would show URLs."""
    for name in list(logging.root.manager.loggerDict):
        if name.split(".")[0] in _LOGGERS_WITH_URLS:
            logging.getLogger(name).addFilter(_capture_record)
    with ExitStack() as stack:
        if sentry := sys.modules.get("sentry_sdk"):
            stack.enter_context(sentry.isolation_scope())  # Breadcrumbs go to this copy, which is thrown away.
        warnings: list[str] = []
        stack.callback(_warnings.reset, _warnings.set(warnings))
        yield warnings


class _Requests:
    """Replaces the `requests` module in a plugin. The host project's own use of that plugin is not affected."""

    def __getattr__(self, name: str) -> Any:
        return getattr(requests, name)


class _ErrorCodeRequests(_Requests):
    """For chat bots that reject a message with HTTP 200 and an error code in the body."""

    def post(self, *args: Any, **kwargs: Any) -> Any:
        response = requests.post(*args, **kwargs)
        warnings = _warnings.get()
        if warnings is not None and response.ok and (body := response.json()).get("errcode"):
            warnings.append(f"The bot refused the message with code {body['errcode']}, {body.get('errmsg')}.")
            raise requests.RequestException
        return response


class _PagerDutyRequests(_Requests):
    """For PagerDuty, whose plugin in most releases can neither set a `dedup_key` nor resolve an incident."""

    def post(self, *args: Any, **kwargs: Any) -> Any:
        if message := _sending.get():
            action = "resolve" if message.is_success else "trigger"
            incident = {"event_action": action, "dedup_key": f"steadybeat-{message.page or 'test'}"}
            kwargs["data"] = json.dumps(json.loads(kwargs["data"]) | incident)
        return requests.post(*args, **kwargs)


_REQUESTS_PATCHES = {
    "NotifyDingTalk": _ErrorCodeRequests(),
    "NotifyWeComBot": _ErrorCodeRequests(),
    "NotifyPagerDuty": _PagerDutyRequests(),
}
