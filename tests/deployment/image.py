"""What the Dockerfile makes, without Docker: the built wheel and the production requirements, and nothing else."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.support import servers
from tests.support.cluster import ROOT

USER = 10001


def as_user(user=USER):
    """Options for `subprocess`. Only root can become someone else, and anyone else is not root already."""
    return {"user": user, "group": user, "extra_groups": []} if os.geteuid() == 0 else {}


def build(folder):
    """Returns the folder to put on PATH."""
    context, environment = folder / "context", folder / "venv"
    for line in (ROOT / ".dockerignore").read_text().split():
        if line.startswith("!"):
            _copy(ROOT / line[1:], context / line[1:], shutil.copy)
    _run(sys.executable, "-m", "hatchling", "build", "--target=wheel", cwd=context)
    _run(_python_for_anyone(), "-m", "venv", "--without-pip", environment)
    (packages,) = environment.glob("lib/*/site-packages")
    for line in (context / "requirements" / "production.txt").read_text().splitlines():
        requirement = Requirement(line)
        if not requirement.marker or requirement.marker.evaluate({"python_full_version": _version(environment)}):
            _take_installed(requirement.name, packages)
    (wheel,) = context.glob("dist/*.whl")
    _run(sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--no-index", "--no-deps", wheel)
    return environment / "bin"


def _version(environment):
    return (environment / "pyvenv.cfg").read_text().partition("\nversion = ")[2].split()[0]


def _take_installed(name, packages):
    try:
        installed = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return  # Needed only by an older patch release of Python than the one that runs the tests.
    for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
        if not (packages / top).exists():
            _copy(Path(installed.locate_file(top)), packages / top, _link)


def _copy(source, target, copy):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copytree(source, target, copy_function=copy) if source.is_dir() else copy(source, target)


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _python_for_anyone():
    """This one may be in root's home."""
    name = "python{}.{}".format(*sys.version_info)
    for python in (Path(sys.executable).resolve(), Path("/usr/local/bin", name), Path("/usr/bin", name)):
        try:
            subprocess.run([python, "-I", "-c", ""], check=True, cwd="/", **as_user())
        except (OSError, subprocess.CalledProcessError):
            continue
        return python
    return servers.missing(f"a {name} that other users may run")


def _run(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, umask=0o022)
    assert done.returncode == 0, done.stdout + done.stderr
