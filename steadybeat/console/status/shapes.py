"""The verdict and the queues as JSON. See `ledger.shapes` for how a shape works."""

from typing import Annotated

from pydantic import Field

from steadybeat.console.status.problems import Kind
from steadybeat.ledger.shapes import Computed, Shape


class Problem(Shape):
    kind: Kind
    subject: str | None = Field(description="The queue, the executor, the channel, or a platform incident's rule.")
    count: Annotated[int, Computed(lambda problem: problem.amount)] = Field(
        description="How many jobs, runs, incidents or alerts it is about; otherwise 1."
    )
    text: str = Field(description="For people. Its wording may change.")


class Queue(Shape):
    name: str
    workers: int = Field(description="Those that take work from it.")
    stopping_workers: int
    jobs: int = Field(description="Active jobs that use it, themselves or in a step.")
    depth: int | None = Field(description="Messages that wait in it, if a beat has counted them. Needs a global role.")
    needs_worker: bool = Field(description="Jobs or waiting runs use it, and no worker takes work from it.")
