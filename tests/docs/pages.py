"""Runs the examples of Markdown pages: `python -m tests.docs.pages PAGE...` prints each page's fault as JSON.

A page's Python blocks run in order, in one module. Its `test_` functions are called, its schedulers checked and its
job files read. A block that follows a line such as `<!-- not run: needs a live cluster -->` is only compiled.
"""

import json
import multiprocessing
import os
import re
import socket
import sys
import tempfile
import textwrap
import traceback
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import django
import yaml

from steadybeat import Executor, Scheduler, schedulers
from steadybeat.executors.jobs.files import read_job_files
from steadybeat.executors.loading import subclasses_in
from steadybeat.executors.registry import registry
from steadybeat.executors.scheduler.service import configured

SECONDS_FOR_A_PAGE = 60
_BLOCK = re.compile(
    r"^(?P<marker> *<!-- not run\b[^\n]*-->\s*?\n)?"
    r"(?P<indent> *)```(?P<language>\w*)(?: title=\"(?P<title>[^\"]*)\")?[^\n]*\n(?P<code>.*?)^(?P=indent)```",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    language: str
    code: str
    """Padded, so that its line numbers are the page's."""
    is_exempt: bool
    title: str


def blocks_of(page):
    text = page.read_text()
    for match in _BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, match.start("code"))
        code = padding + textwrap.dedent(match["code"])
        yield Block(match["language"], code, bool(match["marker"]), match["title"] or "")


def run_examples(page):
    module = sys.modules["page"] = ModuleType("page")
    blocks = list(blocks_of(page))
    for block in blocks:
        if block.language == "python":
            code = compile(block.code, str(page), "exec")
            if not block.is_exempt:
                _run_block(code, module)
    for scheduler in schedulers:
        scheduler.specs()
    for block in blocks:
        if block.language == "yaml" and not block.is_exempt and re.search("^jobs:", block.code, re.MULTILINE):
            _read_job_file(block, Path(page.name))


def _run_block(code, module):
    before = dict(vars(module))
    exec(code, vars(module))
    new = {name: value for name, value in vars(module).items() if before.get(name) is not value}
    # A page may show its own "greet", and show it again with more in it.
    registry.executors |= {kind.type: kind for kind in subclasses_in(new.values(), Executor) if kind.type}
    for kind in subclasses_in(new.values(), Scheduler):
        if kind.name:
            configured(kind).specs()
    for name, value in new.items():
        if name.startswith("test_"):
            value()


def _read_job_file(block, path):
    if block.is_exempt:
        list(yaml.compose_all(block.code))
        return
    path.write_text(block.code)
    [file] = read_job_files([path])
    assert not file.problems, "\n".join(map(str, file.problems))


def _refuse_connection(_socket, address):
    raise RuntimeError(f"an example must not connect to {address}; mark it as not run")


def _report(page, fault):
    os.dup2(2, 1)
    os.chdir(fault.parent)
    socket.socket.connect = _refuse_connection
    try:
        run_examples(page)
    except BaseException:
        fault.write_text(traceback.format_exc())
    else:
        fault.write_text("")


def _fault_of(page):
    """In a fork, so that no page sees what another has registered."""
    with tempfile.TemporaryDirectory() as folder:
        fault = Path(folder, "fault")
        process = multiprocessing.get_context("fork").Process(target=_report, args=(page, fault))
        process.start()
        process.join(SECONDS_FOR_A_PAGE)
        process.kill()
        return fault.read_text() if fault.exists() else "its examples did not come to an end"


if __name__ == "__main__":
    from steadybeat.celery import app

    django.setup()
    from steadybeat.tasks.discovery import load_modules

    load_modules(app)
    print(json.dumps({page: _fault_of(Path(page)) for page in sys.argv[1:]}))
