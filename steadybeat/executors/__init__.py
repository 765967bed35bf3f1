"""What job authors touch. Nothing here knows of a database."""

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import Executor

__all__ = ["Executor", "RunContext"]
