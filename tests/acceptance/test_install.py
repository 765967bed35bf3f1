"""Steadybeat as pip installs it. The dependencies are borrowed from this environment, so nothing is downloaded."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import servers
from tests.support.cluster import ROOT
from tests.support.servers import free_port
from tests.support.up import wait_for_line

PLUGIN_PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "shop-executors"
version = "1"
entry-points."steadybeat.executors".shop = "shop_executors"
"""
PLUGIN = """
import steadybeat

class Locate(steadybeat.Executor):
    type = "locate"

    def do_execute(self, run):
        raise RuntimeError(steadybeat.__file__)
"""


def run(*arguments, cwd=None):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(arguments, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of a repository with the files as they are now, committed or not."""
    if not shutil.which("git"):
        servers.missing("git")
    run("git", "init", folder)
    run("git", "--work-tree", ROOT, "add", "--all", cwd=folder)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run("git", *author, "commit", "--message", "Snapshot", cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_installed_copy_runs_a_users_files_and_a_packages_executor(cluster, tmp_path_factory, source):
    prefix, plugin = tmp_path_factory.mktemp("venv"), tmp_path_factory.mktemp("plugin")
    (plugin / "pyproject.toml").write_text(PLUGIN_PROJECT)
    (plugin / "shop_executors.py").write_text(PLUGIN)
    venv.create(prefix, symlinks=True)
    # A plain path, so that the .pth file of the editable install there is not followed.
    Path(next(prefix.glob("lib/*/site-packages")), "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--ignore-installed"]
    run(prefix / "bin/python", "-m", "pip", "install", *offline, source(tmp_path_factory.mktemp("source")), plugin)

    assert list(prefix.glob("lib/*/site-packages/steadybeat/py.typed"))

    shutil.copy(ROOT / "examples/jobs.py", cluster.folder)
    jobs = (ROOT / "examples/jobs.yaml").read_text() + "  - {name: where, executor: locate, schedule: delay 1s}\n"
    (cluster.folder / "jobs.yaml").write_text(jobs)
    for name in ("tasks", "config"):
        (cluster.folder / f"{name}.py").write_text("raise SystemExit('a file of the user was imported')")
    del cluster.env["PYTHONPATH"], cluster.env["STEADYBEAT_MODULES"]
    command = [str(prefix / "bin/steadybeat"), "up", f"--port={free_port()}", "jobs.py", "jobs.yaml"]
    process = cluster.spawn("-c", f"import os; os.execv({command[0]!r}, {command!r})", label="up")

    wait_for_line(process, "hello succeeded")
    location = wait_for_line(process, r"where failed .*RuntimeError: (\S+)")[0]
    assert Path(location).resolve().is_relative_to(prefix.resolve())
