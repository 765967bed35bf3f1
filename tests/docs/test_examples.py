"""The examples in README.md and docs/ run. See pages.py for the rules, and for how to exempt a fragment."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = "```"
FAULTY_PAGES = {
    "line 4": f"Text\n\n{FENCE}python\nassert False\n{FENCE}",
    "ZeroDivisionError": f"- Item\n\n  {FENCE}python\n  def test_it():\n      1 / 0\n  {FENCE}",
    "SyntaxError": f"<!-- not run: needs a live cluster -->\n{FENCE}python\nrun(\n{FENCE}",
    "hour 25": f"{FENCE}yaml\njobs:\n  - {{name: a, executor: greet, schedule: 0 25 * * *}}\n{FENCE}",
}
EXEMPT_PAGE = f"<!-- not run: needs a live cluster -->\n\n{FENCE}python\nundefined()\n{FENCE}"


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    """By path for the real pages, and by text for the made-up ones."""
    folder = tmp_path_factory.mktemp("pages")
    paths = {page: page for page in PAGES}
    for text in [*FAULTY_PAGES.values(), EXEMPT_PAGE]:
        paths[text] = folder / f"{len(paths)}.md"
        paths[text].write_text(text)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("STEADYBEAT_", "DJANGO_"))}
    own = {"PYTHONPATH": ROOT, "STEADYBEAT_HOME": folder, "STEADYBEAT_MODULES": ROOT / "examples" / "jobs.py"}
    command = [sys.executable, "-m", "tests.docs.pages", *paths.values()]
    found = json.loads(subprocess.check_output(command, cwd=folder, env=inherited | own))
    return {key: found[str(path)] for key, path in paths.items()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(faults, page):
    if faults[page]:
        pytest.fail(faults[page], pytrace=False)


def test_faulty_examples_are_caught_and_exempt_ones_are_not_run(faults):
    for expected, text in FAULTY_PAGES.items():
        assert expected in faults[text]
    assert faults[EXEMPT_PAGE] == ""
