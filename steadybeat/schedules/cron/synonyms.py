"""Forms that mean the same as `every` or `at`: Go's `@every`, and AWS's `rate(...)` and `at(...)`."""

import re

from steadybeat.schedules.errors import ScheduleError

_RATE = re.compile(r"0*[1-9][0-9]* ?(minute|hour|day)s?")
_GO_SPELLINGS = str.maketrans({"\N{MICRO SIGN}": "u", "\N{GREEK SMALL LETTER MU}": "u"})


def in_own_words(words: list[str]) -> list[str]:
    """The lower-case words of a schedule, with such a form replaced. Any other stays as it is."""
    text = " ".join(words)
    if words[:1] == ["@every"]:
        # Go also allows "+1h" and "1.h".
        length = re.sub(r"^\+|(?<=[0-9])\.(?=[a-z])", "", " ".join(words[1:]).translate(_GO_SPELLINGS))
        return ["every", *length.split()]
    if (rate := argument_of("rate", text)) is not None:
        if not _RATE.fullmatch(rate):
            raise ScheduleError(
                'rate() takes a whole number of minutes, hours or days, from 1 up, as in "rate(5 minutes)"; '
                'for other lengths use "every", as in "every 30s"'
            )
        return ["every", *rate.split()]
    if (instant := argument_of("at", text)) is not None:
        return ["at", *instant.split()]
    return words


def argument_of(name: str, text: str) -> str | None:
    """What is between the parentheses of `name(...)`, or None for any other text."""
    if not (match := re.fullmatch(rf"{name} ?\((.*)", text)):
        return None
    if not match[1].endswith(")"):
        raise ScheduleError(f'"{name}(" needs a ")" at the end of the schedule')
    return match[1][:-1].strip()
