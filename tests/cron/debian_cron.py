"""Runs Debian's cron without privileges, in namespaces where it cannot see this machine's crontabs, spool or mailer."""

import shutil
import subprocess
from pathlib import Path

from tests.support.cluster import ROOT
from tests.support.servers import missing

CRON = ROOT / ".tools/debian/usr/sbin/cron"
_UNSHARE = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork", "--kill-child"]
# With -e, cron starts only after every mount has succeeded.
_START = """
for place in etc run var/spool usr/sbin; do mount -n --bind "$PWD/$place" "/$place"; done
LD_PRELOAD="$PWD/quick_clock.so" exec "$0" -f -L 0
"""


def run_cron(folder, crontab, *, home, start, end, system=False):
    """Has cron live through the minutes after `start` and before `end`, in UTC. Returns the bodies of its mails."""
    if not (CRON.exists() and shutil.which("cc") and shutil.which("unshare")):
        missing("a C compiler, unshare, and Debian's cron unpacked as .ci/run does it")
    if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        missing("user namespaces")
    for name in ("etc/cron.d", "run", "var/spool/cron/crontabs", "mail"):
        (folder / name).mkdir(parents=True)
    files = {
        "etc/passwd": f"root:x:0:0::{home}:/bin/sh\n",
        "etc/group": "root:x:0:\n",
        "etc/pam.d/cron": "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session")),
        "etc/crontab" if system else "var/spool/cron/crontabs/root": crontab,
        "usr/sbin/sendmail": f'#!/bin/sh\ncat > "{folder}/mail/$$"\n',
    }
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        path.chmod(0o700 if "sbin" in name else 0o600)
    source = Path(__file__).with_name("quick_clock.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "quick_clock.so", source], check=True)
    clock = {"CLOCK_START": f"{start.timestamp():.0f}", "CLOCK_END": f"{end.timestamp():.0f}"}
    command = [*_UNSHARE, "sh", "-ec", _START, CRON]
    subprocess.run(command, cwd=folder, env={"PATH": "/usr/bin:/bin", **clock}, check=True, timeout=120)
    return [path.read_text().partition("\n\n")[2] for path in (folder / "mail").iterdir()]
