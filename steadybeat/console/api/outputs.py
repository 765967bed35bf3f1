"""Responses that only the API has. Those that the commands print too are in `ledger.shapes` and `alerts.shapes`."""

from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field

from steadybeat.alerts.shapes import Mute
from steadybeat.console.status.shapes import Problem
from steadybeat.ledger.shapes import Job, Time

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: str | None = Field(description="Null on the last page.")

    @classmethod
    def model_parametrized_name(cls, params: tuple[Any, ...]) -> str:
        return f"{params[0].__name__}Page"


class JobDetail(Job):
    definition: dict[str, Any] = Field(description="As in a job file, without the defaults and with secrets hidden.")
    edited_in: str
    schedule_in_words: str | None
    next_slots: list[Time]
    mute: Mute | None
    problems: list[Problem] = Field(description="What it lacks to run, and its alerts that cannot be delivered.")
