"""Makes the fixtures anew: `python tests/upgrade/make_fixtures.py [VENDOR...]`.

It needs the git history, `pg_dump` and `mariadb-dump`. The tests need none of them.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE = "75d5d63"
HERE = Path(__file__).resolve().parent

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=HERE.parents[1])
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        shutil.copytree(HERE, Path(release, "tests/upgrade"))
        for vendor in sys.argv[1:] or ["sqlite", "postgres", "mariadb"]:
            # The release's conftest sets up its Django.
            script = "import sys, tests.conftest, tests.upgrade.filling as filling; filling.make(*sys.argv[1:])"
            command = [sys.executable, "-c", script, vendor, HERE / "fixtures"]
            subprocess.run(command, cwd=release, env=os.environ | {"PYTHONPATH": release}, check=True)
