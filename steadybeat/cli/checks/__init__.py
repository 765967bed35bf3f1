"""The checks of `steadybeat check`. Each is a generator of findings, and may raise ConfigError to fail."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    verdict: Literal["ok", "warning", "failed"]
    text: str
