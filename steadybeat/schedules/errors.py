"""The one error that this package raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class ScheduleError(ValueError):
    """A schedule, bound or constraint that cannot be used. `field` is the job field at fault."""

    def __init__(self, message: str, field: str = "schedule") -> None:
        super().__init__(message)
        self.field = field


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Name the job field for a parser that serves several."""
    try:
        yield
    except ScheduleError as error:
        error.field = field
        raise


def suggestion(word: str, choices: Iterable[str], otherwise: str) -> str:
    close = get_close_matches(word, list(choices), n=1, cutoff=0.7)
    return f'did you mean "{close[0]}"?' if close else otherwise
