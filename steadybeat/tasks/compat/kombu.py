"""kombu's private and version-bound names."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from kombu import exceptions

_HAS_BATCHES = hasattr(exceptions, "BatchPublishError")  # From 5.7.
BATCH_ERRORS: tuple[type[Exception], ...] = (vars(exceptions)["BatchPublishError"],) if _HAS_BATCHES else ()


def batch(producer: Any) -> AbstractContextManager[object]:
    """Publishes in one round trip, where the release and the transport can."""
    return producer.batch() if _HAS_BATCHES else nullcontext()


def check() -> None:
    pass
