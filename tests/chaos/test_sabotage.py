"""The checker can fail: with a mechanism taken out of the processes, it names the promise that breaks."""

import random

from steadybeat.ledger.models import Run
from tests.chaos import checker, faults, gathering, harm, storm, workload
from tests.chaos.rig import Rig
from tests.support.waiting import wait_for


def test_without_the_claim_a_repeated_message_runs_twice(tmp_path):
    with Rig(tmp_path, size=1, jobs={"delay": workload.job("delay 0.1s")}, sabotage="without_claim") as rig:
        rig.start()

        def has_repeated():
            faults.repeat_messages(rig, random.Random(1), 0, kind="broker repeats messages")
            runs = [body.run for body in gathering.bodies(tmp_path)]
            return len(runs) > len(set(runs))

        wait_for(has_repeated)
        assert checker.ONCE in storm.conclude(rig).broken_rules


def test_without_the_reaper_the_run_of_a_killed_worker_never_ends(tmp_path):
    jobs = {"long": workload.job("delay 0.1s", seconds=300)}
    with Rig(tmp_path, embedded=True, size=1, lease=2, jobs=jobs, sabotage="without_reaper") as rig:
        rig.start()
        wait_for(lambda: gathering.bodies(tmp_path))
        with rig.fault("worker killed", "worker 1", pids=rig.family("worker 1")):
            rig.kill("worker 1")
        del rig.processes["worker 1"]  # Reaping is beat's duty.

        assert checker.ENDS in storm.conclude(rig, patience=rig.allowance).broken_rules


def test_without_the_next_cycle_a_second_delay_job_stalls(tmp_path):
    jobs = {"delay": workload.job("delay 0.1s")}
    with Rig(tmp_path, embedded=True, size=1, lease=2, jobs=jobs, sabotage="without_next_cycle") as rig:
        rig.start()
        wait_for(lambda: gathering.bodies(tmp_path))
        storm.recover(rig)

        assert checker.STALL in storm.conclude(rig).broken_rules


def test_without_isolation_bodies_harm_later_runs(tmp_path):
    jobs = {name: workload.JOBS[name] | {"schedule": "delay 0.1s"} for name in ("threaded", "meddling")}
    with Rig(tmp_path, embedded=True, size=1, jobs=jobs, sabotage="without_isolation") as rig:
        rig.concurrency = 1
        rig.start()
        wait_for(lambda: Run.objects.filter(job__name="threaded", status="failed").count() > 1)
        wait_for(lambda: any(body.leftovers for body in gathering.bodies(tmp_path)))
        told = "\n".join(detail for rule, detail in storm.conclude(rig).violations if rule == harm.HARM)
        assert "was stopped, and its item" in told
        assert "found the working directory and the environment and logging" in told
