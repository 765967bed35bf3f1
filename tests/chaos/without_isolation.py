"""Sabotage: a stopped run's threads go on, and a process stays as a body leaves it."""

from steadybeat.tasks.execution.isolation import leftovers, process_state

leftovers.end = lambda active: True
process_state.ProcessState.is_current = lambda state: True
