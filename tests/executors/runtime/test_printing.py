import logging
import sys
import threading

from steadybeat import Executor
from steadybeat.executors.runtime.printing import PrintLog
from tests.support.bodies_in_process import Notes, execute


def test_a_body_prints_whole_lines_into_its_own_run(monkeypatch):
    class Printing(Executor):
        def do_execute(self, run):
            print("sent", 3, "of", end=" ")
            thread = threading.Thread(target=print, args=["from", "a thread"])
            thread.start()
            thread.join()
            print("100%", end="\r\n")
            print("key", run.settings["key"], end="")

    logger = logging.getLogger("printed")
    logger.setLevel(logging.INFO)
    stream = PrintLog(logger.info)
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(stream)])
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setenv("STEADYBEAT_SECRET_API", "swordfish")

    execute(Printing, {"key": "${secret:API}"}, notes := Notes())

    assert notes == ["from a thread", "sent 3 of 100%", "key ********"]
