"""Jenkins's `H`, which stands for a value that the job's name decides."""

import re
from functools import lru_cache
from hashlib import sha256

from steadybeat.schedules.cron.fields import DAY, UNIX_WEEKDAY, Field
from steadybeat.schedules.errors import ScheduleError

_ITEM = re.compile(r"H(?:\((\w+)-(\w+)\))?(?:/(\w*))?", re.ASCII)
_ANY_ITEM = re.compile(r"(?:^|[\s,])H(?![a-z])", re.IGNORECASE)
# Every month has 28 days, and Sunday must not be twice as likely as another day.
_HIGHEST = {DAY: 28, UNIX_WEEKDAY: 6}


def stable_hash(seed: str) -> int:
    # Not hash(): every beat and every release must compute the same number.
    return int.from_bytes(sha256(seed.encode(errors="surrogatepass")).digest()[:8])


@lru_cache(maxsize=4096)
def has_hash(text: str) -> bool:
    return bool(_ANY_ITEM.search(text))


def resolved(text: str, field: Field, name: str) -> str:
    """The field with numbers in place of each `H`. Each has a hash of its own, so an edit moves no other."""
    return ",".join(
        _numbers(item, field, stable_hash(f"{field.name} {position} {name}")) if item.startswith("H") else item
        for position, item in enumerate(text.split(","))
    )


def _numbers(item: str, field: Field, hashed: int) -> str:
    if not (match := _ITEM.fullmatch(item)):
        raise ScheduleError(f'{field.name} "{item}" is none of H, H/step, H(first-last) and H(first-last)/step')
    first = field.number(match[1]) if match[1] else field.low
    last = field.number(match[2]) if match[2] else _HIGHEST.get(field, field.high)
    if first > last:
        raise ScheduleError(f'{field.name} "{item}" has a range that runs backwards')
    values = range(first, last + 1)
    step = field.step(match[3])
    if step > len(values):
        raise ScheduleError(
            f'{field.name} "{item}" has a step longer than its range, {first}-{last}; '
            'for a longer period use "every", as in "every 90m"'
        )
    # As in Jenkins, "H/1" is one value, like "H".
    chosen = values[hashed % step :: step] if step > 1 else [values[hashed % len(values)]]
    return ",".join(map(str, chosen))
