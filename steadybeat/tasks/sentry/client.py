"""Uses the host's Sentry client, or creates one if there is none. The SDK is imported only when it is used."""

import os
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from django.conf import settings

from steadybeat.config import ConfigError
from steadybeat.config.mode import is_standalone

_setting_up = threading.Lock()


@cache
def dsn() -> str:
    return str(getattr(settings, "SENTRY_DSN", None) or os.environ.get("SENTRY_DSN", "")).strip()


def is_on() -> bool:
    return has_client() or bool(dsn())


def check_dsn() -> None:
    if dsn():
        from sentry_sdk.utils import Dsn

        try:
            Dsn(dsn())
        except ValueError:
            raise ConfigError("SENTRY_DSN is malformed; it should be like https://KEY@sentry.example.com/1") from None


def start(*, in_worker: bool) -> None:
    check_dsn()
    # A host may still create its own client from a Celery signal, so in a host ours is created on first use.
    if dsn() and is_standalone():
        connect(in_worker=in_worker)


def connect(*, in_worker: bool = False) -> bool:
    """Create the client if one is needed. Returns whether there is a client to send with."""
    if dsn() and not has_client():
        with _setting_up:
            if not has_client():
                _initialise(in_worker)
    return has_client()


def host_reports_tasks() -> bool:
    """Whether a Django project's own client sees the errors of its tasks, directly or through Celery's log."""
    if is_standalone() or not has_client():
        return False
    integrations = sys.modules["sentry_sdk"].get_client().integrations
    return "celery" in integrations or "logging" in integrations


def isolated_scope() -> AbstractContextManager[object]:
    """Keeps our queries' breadcrumbs, and the trace that a publish starts, out of the caller's Sentry scope."""
    return sys.modules["sentry_sdk"].isolation_scope() if has_client() else nullcontext()


def has_client() -> bool:
    get_client = getattr(sys.modules.get("sentry_sdk"), "get_client", None)
    return bool(get_client and get_client().is_active())


def _initialise(in_worker: bool) -> None:
    import sentry_sdk
    from sentry_sdk.integrations.atexit import AtexitIntegration
    from sentry_sdk.integrations.dedupe import DedupeIntegration

    integrations: list[Any] = [AtexitIntegration(lambda *_: None), DedupeIntegration()]
    if in_worker:  # This integration also reports errors in tasks that no job started.
        from sentry_sdk.integrations.celery import CeleryIntegration

        integrations.append(CeleryIntegration(propagate_traces=False))
    # The default integrations would send the command line, and as breadcrumbs every URL, command and query.
    sentry_sdk.init(
        dsn(),
        default_integrations=False,
        auto_enabling_integrations=False,
        integrations=integrations,
        transport_queue_size=1000,
        **_privacy_options(sentry_sdk.VERSION),
    )


def _privacy_options(version: str) -> dict[str, Any]:
    if version.startswith("2."):
        return {"include_local_variables": False, "before_send": _without_arguments}
    return {"data_collection": {"stack_frame_variables": False, "queues": False, "user_info": False}}


def _without_arguments(event: Any, hint: Any) -> Any:
    """Remove a task's arguments from the event. Most 2.x releases of the SDK have no option for this."""
    for key in ("args", "kwargs"):
        event.get("extra", {}).get("celery-job", {}).pop(key, None)
    return event
