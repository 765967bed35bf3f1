"""Installing Steadybeat beside a project changes none of that project's versions."""

import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import servers
from tests.support.cluster import ROOT

HOSTS = ROOT.parent / "shared" / "hosts"
PROJECT = ROOT / "pyproject.toml"


def resolved(*files, python):
    """Each package's version, as the package index has them now."""
    command = [sys.executable, "-m", "uv", "--system-certs", "pip", "compile", "--no-header", "--no-annotate"]
    done = subprocess.run([*command, "--python-version", python, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return pins_in(done.stdout)


def pins_in(text):
    return {canonicalize_name(name): version for name, version in re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE)}


@pytest.mark.parametrize("host", sorted(HOSTS.glob("*.txt")) or [None], ids=lambda path: path and path.stem)
def test_it_resolves_beside_a_real_projects_pins(host):
    text = host.read_text() if host else servers.missing(f"the lists of {HOSTS}")
    python = re.search(r"Python (3\.\d+)", text.partition("\n")[0])[1]
    assert resolved(PROJECT, host, python=python).items() >= pins_in(text).items()


def test_it_resolves_beside_the_newest_releases(tmp_path):
    dependencies = tomllib.loads(PROJECT.read_text())["project"]["dependencies"]
    (unbounded := tmp_path / "host.in").write_text("\n".join(Requirement(each).name for each in dependencies))
    python = re.search(r"NEWEST_VERSION := (\S+)", (ROOT / "Makefile").read_text())[1]
    assert resolved(PROJECT, unbounded, python=python) == resolved(unbounded, python=python)
