"""Executors, the job model, schedulers and pools. Nothing in this package uses Django or a database."""

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import Executor

__all__ = ["Executor", "RunContext"]
