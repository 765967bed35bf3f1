"""kombu's Redis and Sentinel transports, with TLS parameters for each address."""

import re
from typing import Any

from kombu.transport import redis

from steadybeat.tasks.broker.transports import PerAddressTls

_Plain: Any = redis.Transport
_Sentinel: Any = redis.SentinelTransport
_CLIENT = re.compile(r"<redis\.client\.Redis\(.*?>\)>\)> - (\w+\(.*?\): |\w+:\w+: )?")


class Transport(PerAddressTls, _Plain):  # type: ignore[misc]
    pass


class SentinelTransport(PerAddressTls, _Sentinel):  # type: ignore[misc]
    def explain(self, error: str) -> str:
        # Remove the dump of client options that precedes each Sentinel's error.
        return super().explain(_CLIENT.sub("", error))
