"""Test jobs in the test's own process, without a broker.

`run_executor` executes one run, and `simulate` lists or executes a scheduler's slots over a range of time. They need no
database or settings, so overlap, locks, expiry and misfires do not apply. `capture_enqueued` is for Django's tests: it
lists and executes the runs in the test's database. `start_workflow` executes a workflow in that database, or else in
one of its own. All take user code through the same steps as a worker does.
"""

from steadybeat.executors.runtime.in_process import RunResult
from steadybeat.testing.enqueued import Enqueued, WaitingRun, capture_enqueued
from steadybeat.testing.simulation import SimulatedRun, simulate
from steadybeat.testing.single_run import run_executor
from steadybeat.testing.workflows import StartedWorkflow, start_workflow

__all__ = [
    "Enqueued",
    "RunResult",
    "SimulatedRun",
    "StartedWorkflow",
    "WaitingRun",
    "capture_enqueued",
    "run_executor",
    "simulate",
    "start_workflow",
]
