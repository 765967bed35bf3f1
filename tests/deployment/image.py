"""What the Dockerfile makes, without Docker: Python, the built wheel and the production requirements, and no more."""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.cluster import ROOT


def as_user(user):
    """Options for `subprocess`. Only root can become someone else, and anyone else is not root already."""
    return {"user": user, "group": user, "extra_groups": []} if os.geteuid() == 0 else {}


def build(folder):
    """Returns the variables that the image sets."""
    context, base, environment = folder / "context", folder / "python", folder / "venv"
    for line in (ROOT / ".dockerignore").read_text().split():
        if line.startswith("!"):
            _copy(ROOT / line[1:], context / line[1:], shutil.copy)
    _run(sys.executable, "-m", "hatchling", "build", "--target=wheel", cwd=context)
    _run(_python_for_anyone(base), "-m", "venv", "--without-pip", environment)
    (packages,) = environment.glob("lib/*/site-packages")
    for requirement in map(Requirement, (context / "requirements" / "production.txt").read_text().splitlines()):
        if not requirement.marker or requirement.marker.evaluate():
            _take_installed(metadata.distribution(requirement.name), packages)
    (wheel,) = context.glob("dist/*.whl")
    _run(sys.executable, "-m", "pip", "--python", environment, "install", "--no-index", "--no-deps", wheel)
    return {"PATH": f"{environment}/bin:/usr/local/bin:/usr/bin:/bin", "LD_LIBRARY_PATH": f"{base}/lib"}


def _python_for_anyone(base):
    """This one, or a copy of it if it is in a private folder such as root's home."""
    python, prefix = Path(sys.executable).resolve(), Path(sys.base_prefix).resolve()
    if os.geteuid() != 0 or all(parent.stat().st_mode & 0o001 for parent in python.parents):
        return python
    library = Path(sysconfig.get_path("stdlib")).resolve()
    for source in (python, *prefix.glob("lib/libpython*.so*"), *library.iterdir()):
        if source.name not in ("site-packages", "test"):
            _copy(source, base / source.relative_to(prefix), _link)
    return base / python.relative_to(prefix)


def _take_installed(distribution, packages):
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        if not (packages / top).exists():
            _copy(Path(distribution.locate_file(top)), packages / top, _link)


def _copy(source, target, copy):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copytree(source, target, copy_function=copy) if source.is_dir() else copy(source, target)


def _link(source, target):
    try:
        os.link(Path(source).resolve(), target)
    except OSError:
        shutil.copy2(source, target)


def _run(*command, cwd=None):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
