"""Follows the tutorial with real processes. The page itself is the script:

- A block titled with a file's name is saved as that file.
- A block titled "Terminal N" is typed into that terminal, and "Press Ctrl-C in terminal N" in the text is obeyed.
- The lines of a block titled "Output in terminal N" must appear there, apart from times, ids and the like.
"""

import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from django.db import ProgrammingError

from steadybeat.ledger.models import Run
from tests.docs.pages import blocks_of
from tests.docs.terminal import Terminal
from tests.support import databases, servers
from tests.support.cluster import ROOT, Cluster
from tests.support.waiting import wait_for

PAGE = ROOT / "docs/getting-started/tutorial.md"
CTRL_C = re.compile(r"Press\s+Ctrl-C\s+in\s+terminal\s+(\d)")
VARYING = re.compile(
    r"""
    (\d{4}-\d\d-\d\d\ )?\d\d:\d\d:\d\d | \b(?<!every\ )\d+(\.\d+)?s\b  # times and durations
    | [0-9a-f]{8}-[0-9a-f-]{27} | pid\ \d+ | the\ password\ \S+ | worker-\w+@\S+ | 127\.0\.0\.1:\d+
    | \d+\ (triggered|succeeded,|migrations|messages?|runs\ at\ once)  # counts
    | \([a-z, ]+\)\.\ Failures:\ \d+  # On a busy machine, the job may have been overdue too.
    """,
    re.VERBOSE,
)


@pytest.fixture
def machine(tmp_path):
    """A cluster with none of the tests' options, and an empty PostgreSQL database that no process knows of yet."""
    with databases.empty_database("postgres", tmp_path) as database_url:
        cluster = Cluster(tmp_path, database_url, "redis")
        cluster.database_url = database_url
        cluster.page_to_real = {
            "postgres://steadybeat:password@localhost:5432/steadybeat": database_url,
            "redis://localhost:6379/0": servers.url_of("redis"),
            "9000": str(servers.free_port()),
            "port 8000": f"port {servers.free_port()}",
            "from: steadybeat": f"from: {cluster.queue}",
            'queue "steadybeat"': f'queue "{cluster.queue}"',
            "/home/you/orders": str(tmp_path),
        }
        cluster.env = {name: value for name, value in cluster.env.items() if not name.startswith("STEADYBEAT_")}
        cluster.env |= {
            "PATH": f"{Path(sys.executable).parent}:{cluster.env['PATH']}",
            "PYTHONPATH": str(ROOT),
            "STEADYBEAT_QUEUE": cluster.queue,  # Other tests share the Redis.
            "STEADYBEAT_ALERT_GATHER_SECONDS": "0.2",
        }
        yield cluster
        print(cluster.logs())  # Shown if the test failed.
        databases.connect_to(database_url)
        with suppress(ProgrammingError):  # The test failed before the tables were created.
            cluster.close()


def steps_of(page):
    """The line number, title and text of each step, in the order of the page."""
    text = page.read_text()
    steps = []
    for match in CTRL_C.finditer(text):
        steps.append((text.count("\n", 0, match.start()) + 1, f"Ctrl-C in terminal {match[1]}", ""))
    for block in blocks_of(page):
        code = block.code.lstrip("\n")
        if not block.is_exempt:
            steps.append((len(block.code) - len(code), block.title, code))
    return sorted(steps)


def masked(line):
    return " ".join(VARYING.sub("*", line).split())


def wait_for_output(terminal, text):
    expected = {masked(line) for line in text.splitlines()} - {"", "..."}

    def missing():
        return expected - set(map(masked, terminal.output()))

    with suppress(pytest.fail.Exception):  # The assertion names the lines.
        wait_for(lambda: not missing())
    assert not missing()


def test_tutorial_works_as_written(machine):
    terminals = {number: Terminal(machine, f"terminal-{number}") for number in "123"}
    replaced = re.compile("|".join(map(re.escape, machine.page_to_real)))

    for line_number, title, shown in steps_of(PAGE):
        print(f"{PAGE.name}:{line_number}: {title}")
        text = replaced.sub(lambda match: machine.page_to_real[match[0]], shown)
        match title.split():
            case ["Terminal", number]:
                terminals[number].enter(text)
            case ["Ctrl-C", "in", "terminal", number]:
                terminals[number].press_ctrl_c()
            case ["Output", "in", "terminal", number]:
                wait_for_output(terminals[number], text)
            case [file_name]:
                (machine.folder / file_name).write_text(text)
            case _:
                pytest.fail(f"line {line_number}: a block needs a title that says what to do with it")

    for terminal in terminals.values():
        terminal.wait_until_idle()
    databases.connect_to(machine.database_url)
    assert Run.objects.filter(status="succeeded", output={"orders": 3}).exists()
