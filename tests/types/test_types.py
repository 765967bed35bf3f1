import subprocess
import sys
from pathlib import Path

from steadybeat.executors.jobs.policy import AlertRules
from steadybeat.executors.scheduler.builder import AlertKeys

ROOT = Path(__file__).parents[2]


def test_mypy_passes_right_code_and_finds_each_mistake():
    # Without our configuration and its plugins, as in a user's project.
    options = ["--config-file=", "--strict", "--follow-imports=silent", "--cache-dir=.mypy_cache/users"]
    command = [sys.executable, "-m", "mypy", *options, Path(__file__).with_name("program.py")]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_every_alert_rule_has_a_type():
    assert AlertKeys.__annotations__.keys() == AlertRules.model_fields.keys()
