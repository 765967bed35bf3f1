"""The promises hold under faults. `make chaos` sets CHAOS_FAULTS for a long run."""

import os

import pytest

from tests.chaos import faults, storm
from tests.chaos.rig import Rig

SEED = int(os.environ.get("CHAOS_SEED") or 1)
COUNT = int(os.environ.get("CHAOS_FAULTS") or 0)

pytestmark = pytest.mark.timeout(400 + 20 * COUNT)


def assert_no_violation(title, rig, bursts):
    if COUNT:
        rig.backlog = 500
        rig.callers = 3
    report = storm.weather(rig.start(), SEED, bursts)
    print(f"\n{title}, seed {SEED}\n{report}")
    assert not report.violations, f"The logs and the witness are in {rig.folder}.\n{report.timeline()}"
    ran = {run.job for run in report.evidence.runs if run.started and not run.workflow}
    assert ran == set(rig.jobs) - ({"hog"} if len(rig.workers) == 1 else set())
    assert {"diamond/join", "fan/join"} <= {body.job for body in report.evidence.bodies if body.parents}
    assert report.pruned or not COUNT


def test_promises_hold_on_postgresql_and_redis(tmp_path):
    # Starting a process is what takes time, so the short run leaves out some ways to kill a worker.
    left_out = {"worker killed", "pool child killed", "pool child frozen"}
    short = [[*sorted(faults.COMMON.keys() - left_out), "worker's clock a minute off"]]
    with Rig(tmp_path) as rig:
        bursts = storm.bursts(SEED, COUNT, faults.COMMON, faults.SLOW, faults.ALONE) if COUNT else short
        assert_no_violation("PostgreSQL and Redis", rig, bursts)


@pytest.mark.skipif(not COUNT, reason="only in make chaos")
def test_promises_hold_on_the_embedded_default_when_processes_are_killed(tmp_path):
    with Rig(tmp_path, embedded=True, size=2) as rig:
        bursts = storm.bursts(SEED, max(COUNT // 8, len(faults.KILLS)), faults.KILLS)
        assert_no_violation("SQLite and the file broker", rig, bursts)
