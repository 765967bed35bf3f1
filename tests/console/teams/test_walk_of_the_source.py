"""Looks through the console's source for lookups that ignore who is asking."""

import ast

from tests.support.cluster import ROOT

CONSOLE = ROOT / "steadybeat/console"
NODES = [
    (str(path.relative_to(CONSOLE)), node)
    for path in sorted(CONSOLE.rglob("*.py"))
    for node in ast.walk(ast.parse(path.read_text()))
]
FOR_GLOBAL_ROLES = {"metrics.py"}
"""The modules that may read every job, since no member of a team gets their answers."""


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def test_jobs_and_runs_are_looked_up_within_a_scope():
    calls = [(path, node) for path, node in NODES if name_of(getattr(node, "func", None)) in ("get_job", "get_run")]
    assert calls
    assert not [f"{path}:{call.lineno}" for path, call in calls if len(call.args) + len(call.keywords) < 2]


def test_only_the_listed_modules_use_the_scope_of_everything():
    assert {path for path, node in NODES if name_of(node) == "EVERYTHING"} == FOR_GLOBAL_ROLES
