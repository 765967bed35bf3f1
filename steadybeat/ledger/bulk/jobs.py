"""Pauses, resumes or runs several jobs. One that refuses does not stop the others."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.operations import UnchangedError

T = TypeVar("T")


@dataclass
class Report(Generic[T]):
    """Each job's name is in exactly one of these."""

    done: dict[str, T] = field(default_factory=dict)
    unchanged: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)


def act_on_each(names: Iterable[str], act: Callable[[str], T]) -> Report[T]:
    report = Report[T]()
    for name in dict.fromkeys(names):
        try:
            report.done[name] = act(name)
        except UnchangedError:
            report.unchanged.append(name)
        except (RefusedError, InvalidJobError) as error:
            report.refused[name] = str(error)
    return report
