"""Executors for common jobs, which then need no code."""

from steadybeat.executors.builtin.command import Command
from steadybeat.executors.builtin.http import Http

__all__ = ["Command", "Http"]
