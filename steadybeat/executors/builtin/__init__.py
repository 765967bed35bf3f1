"""Built-in executors, for common jobs that need no code of their own."""

from steadybeat.executors.builtin.command import Command
from steadybeat.executors.builtin.http import Http

__all__ = ["Command", "Http"]
