"""The files through which a command reads `run.outputs`, and gives an output of its own."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from logging import WARNING
from pathlib import Path
from typing import Any

from steadybeat.executors.context import RunContext
from steadybeat.executors.outcome import OUTPUT_LIMIT
from steadybeat.executors.outputs import IncompleteOutputError

_FILE_LIMIT = 16 * OUTPUT_LIMIT
"""Indentation and escapes make a file larger than the output that it holds."""


class BadResultError(ValueError):
    pass


class CommandFiles:
    def __init__(self, folder: str) -> None:
        """Without a folder there are no files."""
        self.folder = folder
        self._outputs = Path(folder, "outputs.json")
        self._result = Path(folder, "result.json")

    @property
    def variables(self) -> dict[str, str]:
        return {"JOB_OUTPUTS_FILE": str(self._outputs), "JOB_RESULT_FILE": str(self._result)} if self.folder else {}

    def write_outputs(self, run: RunContext) -> None:
        outputs = {}
        for name in run.outputs:
            try:
                outputs[name] = run.outputs[name]
            except IncompleteOutputError as error:  # The command may not need it.
                run.note(f"Left out of JOB_OUTPUTS_FILE: {error}", WARNING)
        self._outputs.touch(0o600)
        self._outputs.write_text(json.dumps(outputs, ensure_ascii=False), encoding="utf-8")

    def result(self, default: Any) -> Any:
        """The JSON that the command has written, or else the default."""
        if not (self.folder and self._result.is_file()):
            return default
        if (size := self._result.stat().st_size) > _FILE_LIMIT:
            raise BadResultError(f"JOB_RESULT_FILE has {size:,} bytes, and an output may have 256 KB")
        try:
            return json.loads(text) if (text := self._result.read_bytes()).strip() else default
        except (ValueError, RecursionError) as error:
            raise BadResultError(f"JOB_RESULT_FILE does not hold one JSON value: {error}") from None


@contextmanager
def command_files(run: RunContext) -> Iterator[CommandFiles]:
    """The files are in a folder that only the worker's user can enter, and which is removed after the block."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="steadybeat-run-", ignore_cleanup_errors=True)
    except OSError:
        if run.outputs:
            raise
        folder = None  # Most commands need no files, and so can run on a read-only file system.
    if not folder:
        yield CommandFiles("")
        return
    with folder:
        files = CommandFiles(folder.name)
        files.write_outputs(run)
        yield files
