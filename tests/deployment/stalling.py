"""Loaded by beats and workers under test: their loops hang for as long as a file exists."""

import os
import time
from pathlib import Path

from steadybeat.ledger.runs import leases
from steadybeat.ledger.slots import firing


def _stalling(function):
    def call(*arguments):
        while Path(os.environ["TEST_FOLDER"], "stall").exists():
            time.sleep(0.05)
        return function(*arguments)

    return call


firing.look_ahead = _stalling(firing.look_ahead)
leases.renew = _stalling(leases.renew)
