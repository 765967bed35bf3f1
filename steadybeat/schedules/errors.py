"""The errors that this package raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class ScheduleError(ValueError):
    """An invalid schedule, bound or constraint. `field` names the job field that caused the error."""

    def __init__(self, message: str, field: str = "schedule") -> None:
        super().__init__(message)
        self.field = field


class NoMatchingDayError(ScheduleError):
    """The schedule has slots, but `only_on` rules out the day of each one."""


class ForeignSyntaxError(ScheduleError):
    """The text is in another scheduler's syntax, and the message says what to write instead."""


@contextmanager
def errors_for_field(field: str) -> Iterator[None]:
    """Set `field` on any ScheduleError raised in the block, for parsers that are used for several fields."""
    try:
        yield
    except ScheduleError as error:
        error.field = field
        raise


def suggestion(word: str, choices: Iterable[str], otherwise: str) -> str:
    close = get_close_matches(word, list(choices), n=1, cutoff=0.7)
    return f'did you mean "{close[0]}"?' if close else otherwise
