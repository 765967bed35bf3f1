"""examples/month_end, as its README goes through it."""

import json
import subprocess
import sys

from tests.support import engine
from tests.support.cluster import ROOT
from tests.support.up import start_up, wait_for_line
from tests.support.waiting import wait_for

EXAMPLE = ROOT / "examples" / "month_end"


def test_a_tenant_fails_is_mended_and_only_that_tenant_is_posted_again(cluster):
    (december := cluster.folder / "books" / "2026-12").mkdir(parents=True)
    (december / "tenant-137.frozen").touch()
    del cluster.env["STEADYBEAT_MODULES"]
    wait_for_line(start_up(cluster, EXAMPLE / "jobs.py", EXAMPLE / "jobs.yaml"), "Applied")

    def posted():
        return [line.partition(",")[0] for line in (december / "journal.csv").read_text().splitlines()]

    def wait_for_step(run, name, cause):
        wait_for(lambda: (step := engine.steps(run).get(name)) and step.cause == cause)

    cluster.command("run", "close", "--for", "2026-12-31 18:00")
    [first] = engine.runs("close")
    wait_for_step(first, "file", "polling")
    (bank_file := cluster.folder / "bank.csv").write_text("".join(f"tenant-{n},100\n" for n in range(1, 201)))
    bank_file.rename(december / "bank.csv")
    assert cluster.wait_for_end(first).reason.startswith('the step "post" failed: 1 of 200 parts failed')
    assert not (december / "locked").exists()
    before = posted()
    assert len(set(before)) == len(before) == 199

    (december / "tenant-137.frozen").unlink()
    cluster.command("again", first.id)
    second = engine.runs("close")[1]
    wait_for_step(second, "signoff", "waiting-for-approval")
    cluster.command("approve", second.id, "signoff", env={"LOGNAME": "colleague"})
    assert cluster.wait_for_end(second).status == "succeeded"
    assert posted() == [*before, "tenant-137"]
    report = json.loads((december / "report.json").read_text())
    assert (report["tenants"], report["cents"], report["approved_by"]) == (200, 20_000, "cli:colleague")


def test_its_own_test_passes_with_no_settings_and_leaves_no_files(tmp_path, cluster):
    env = {name: value for name, value in cluster.env.items() if not name.startswith(("STEADYBEAT_", "PYTEST_"))}
    (folder := tmp_path / "empty").mkdir()
    command = [sys.executable, "-B", "-m", "pytest", "-c", "/dev/null", "-pno:cacheprovider", EXAMPLE]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not list(folder.iterdir())
