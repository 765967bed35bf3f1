"""Runs commands in process."""

import json
from pathlib import Path

from click.testing import CliRunner

from steadybeat.cli import main


def steadybeat(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def job_file(path, *names, **fields):
    jobs = [{"name": name, "executor": "noop", "schedule": "@daily", **fields} for name in names]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps({"jobs": jobs}))
    return path
