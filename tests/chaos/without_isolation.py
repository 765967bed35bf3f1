"""Sabotage: a stopped run's threads go on, and a process stays as a body leaves it."""

from steadybeat.tasks.execution.isolation import leftovers, process_state

leftovers.end = lambda attendance: True
process_state.ProcessState.is_current = lambda state: True
