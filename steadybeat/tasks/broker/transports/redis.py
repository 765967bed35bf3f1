import re
from typing import Any

from kombu.transport import redis

from steadybeat.tasks.broker.transports import OwnTls

_Plain: Any = redis.Transport
_Sentinel: Any = redis.SentinelTransport
_CLIENT = re.compile(r"<redis\.client\.Redis\(.*?>\)>\)> - (\w+\(.*?\): |\w+:\w+: )?")


class Transport(OwnTls, _Plain):  # type: ignore[misc]
    pass


class SentinelTransport(OwnTls, _Sentinel):  # type: ignore[misc]
    def explained(self, error: str) -> str:
        # Each Sentinel's error comes after a dump of all its client's options.
        return super().explained(_CLIENT.sub("", error))
