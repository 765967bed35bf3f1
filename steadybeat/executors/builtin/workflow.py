"""The executor of every workflow's own run."""

from steadybeat.executors.context import RunContext
from steadybeat.executors.contract import Executor
from steadybeat.executors.registry import WORKFLOW


class Workflow(Executor):
    """Its body is empty. Like any run it passes the gate and its conditions, and the ledger then starts its steps."""

    type = WORKFLOW
    listed = False

    def do_execute(self, run: RunContext) -> None:
        return None
