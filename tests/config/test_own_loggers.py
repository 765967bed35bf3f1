import subprocess
import sys

SCRIPT = """
import logging.config, django
django.setup()
from steadybeat.executors.runtime import log_capture
ours = logging.getLogger("steadybeat.ledger.db.database")
theirs = logging.getLogger("shop")
logging.config.dictConfig({"version": 1, "disable_existing_loggers": True})
ours.warning("shown")
theirs.warning("disabled by the project")
log_capture.attach()
ours.warning("shown in a pool process")
logging.config.dictConfig({"version": 1, "loggers": {"steadybeat": {"level": "ERROR"}}})
ours.warning("below the level that the project chose")
"""


def test_warnings_show_though_existing_loggers_are_disabled():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert done.stderr.splitlines() == ["shown", "shown in a pool process"]
