"""Each kind of violation, in evidence that is made up."""

import math
from dataclasses import replace

import pytest

from tests.chaos import checker
from tests.chaos.evidence import Body, Evidence, Fault, Incident, Job, Run, Spell


class Story:
    """A cron job and a second-delay job, which share a lock, and each run twice without fault."""

    def __init__(self):
        self.cron = Job("cron", [Spell(5, 25, period=10)], locks=("till",))
        self.delay = Job("delay", [Spell(1, 8)], delay=2, locks=("till",))
        self.evidence = Evidence(lease=6, end=200, jobs=[self.cron, self.delay])
        self.runs, self.bodies = self.evidence.runs, self.evidence.bodies
        for job, slot in (("cron", 10), ("cron", 20), ("delay", 1), ("delay", 4)):
            self.add(job, slot)

    def add(self, job, slot, start=None, attempt=1):
        start = start or slot
        run = Run(f"run {len(self.runs)}", job, "succeeded", slot, start, start, start + 1, attempt, pid=7)
        self.runs.append(run)
        self.bodies.append(Body(job, run.id, start, start + 1, "succeeded", attempt=attempt, pid=7))

    def lose(self, index, *, at, last_sign=None, pids=(7,), fault_end=None, is_told=True):
        run, body = self.runs[index], self.bodies[index]
        run.status, run.finished = "lost", at
        body.ending, body.last_sign = "", last_sign or body.start
        self.evidence.faults.append(Fault("frozen", "worker", run.started, fault_end or run.started + 1, set(pids)))
        if is_told:
            self.tell(run.job, at, "failed")

    def leave_unrun(self, index, status, **facts):
        self.runs[index] = replace(self.runs[index], status=status, started=None, **facts)
        del self.bodies[index]

    def skip(self):
        change(self.runs[0], finished=20.5)
        self.leave_unrun(1, "skipped", reason="busy")

    def miss(self, *, at, is_told=True):
        self.leave_unrun(1, "missed", reason="no beat was firing", created=at, finished=at)
        if is_told:
            self.tell("cron", at, "overdue")

    def tell(self, job, at, rule):
        self.evidence.incidents.append(Incident(job, at, math.inf, (rule,)))
        self.evidence.messages.append(f"[{rule}] {job}\nJob: {job}")

    def broken_rules(self):
        for job in self.evidence.jobs:
            ran = [run.status for run in self.runs if run.job == job.name and not run.is_unrun]
            job.totals = (len(ran), ran.count("succeeded"), ran.count("failed") + ran.count("lost"))
            job.tallies = job.tallies or {"1970-01-01": list(job.totals)}
        return {violation.rule for violation in checker.violations(self.evidence)}


def change(row, **values):
    vars(row).update(values)


def undelivered(story, *messages):
    story.lose(1, at=27)
    story.evidence.messages[:] = messages


def overlap(story, **loss):
    story.lose(0, at=17, last_sign=20.5, **loss)


FAULTY = {
    "a slot without a record": (checker.SLOT, lambda s: (s.runs.pop(1), s.bodies.pop(1))),
    "a slot with two records": (checker.SLOT, lambda s: (s.skip(), change(s.runs[0], last_slot=20, slot_count=2))),
    "a stretch with a wrong count": (checker.SLOT, lambda s: (s.miss(at=23), change(s.runs[1], slot_count=2))),
    "a skip without a reason": (checker.SLOT, lambda s: s.leave_unrun(1, "skipped")),
    "a skip while the job was free": (checker.SLOT, lambda s: s.leave_unrun(1, "skipped", reason="busy")),
    "a skip of a job that may overlap": (checker.SLOT, lambda s: (s.skip(), change(s.cron, may_overlap=True))),
    "a miss of a slot that is on time": (checker.SLOT, lambda s: s.miss(at=20.1)),
    "a miss without a fault": (checker.SLOT, lambda s: s.miss(at=60)),
    "a retry that never came": (checker.SLOT, lambda s: (s.lose(1, at=27), change(s.cron, attempts=2))),
    "a body that starts twice": (checker.ONCE, lambda s: s.bodies.append(replace(s.bodies[0], start=11))),
    "an attempt after a success": (checker.ONCE, lambda s: s.add("cron", 20, start=22, attempt=2)),
    "a gap among the attempts": (checker.ONCE, lambda s: (s.lose(1, at=27), s.add("cron", 20, start=28, attempt=3))),
    "a run that never ends": (checker.ENDS, lambda s: change(s.runs[1], status="running", finished=None)),
    "a loss that is declared late": (checker.ENDS, lambda s: s.lose(1, at=60)),
    "a loss that waits for the worker's return": (
        checker.ENDS,
        lambda s: (s.lose(1, at=60, fault_end=55), change(s.evidence.faults[0], spares_reaper=True)),
    ),
    "a lock that stays held": (checker.ENDS, lambda s: s.evidence.held_locks.append("till")),
    "a job that stays occupied": (checker.ENDS, lambda s: change(s.cron, occupied=1)),
    "two runs of a job at once": (
        checker.OVERLAP,
        lambda s: (change(s.runs[0], finished=21), change(s.bodies[0], last_sign=21)),
    ),
    "two holders of a lock": (
        checker.OVERLAP,
        lambda s: (change(s.runs[3], finished=11), change(s.bodies[3], last_sign=11)),
    ),
    "a lost body that is not stopped": (checker.OVERLAP, lambda s: s.lose(1, at=27, last_sign=60, fault_end=28)),
    "a start before the slot": (checker.EARLY, lambda s: change(s.bodies[0], start=9.9)),
    "a delay cut short": (checker.EARLY, lambda s: change(s.runs[2], finished=2.5)),
    "a chain that stops": (checker.STALL, lambda s: change(s.delay, spells=[Spell(1, 100)])),
    "a failure without an alert": (checker.ALERT, lambda s: s.lose(1, at=27, is_told=False)),
    "a miss without an alert": (checker.ALERT, lambda s: s.miss(at=23, is_told=False)),
    "an alert that never arrives": (checker.ALERT, undelivered),
    "a silent standstill": (
        checker.ALERT,
        lambda s: s.evidence.faults.append(Fault("no beat", "beats", 30, 90, unheard="no-beat")),
    ),
    "a slot from before a resume": (checker.CHANGE, lambda s: change(s.cron, spells=[Spell(11, 25, period=10)])),
    "a schedule that has shifted": (checker.CHANGE, lambda s: s.add("cron", 23)),
    "a cycle in a pause": (checker.CHANGE, lambda s: s.add("delay", 30)),
    "a success that never happened": (checker.TRUTH, lambda s: s.bodies.pop(0)),
    "a success that left out a step": (checker.TRUTH, lambda s: change(s.cron, steps={"body", "reduce"})),
    "a failure that never happened": (
        checker.TRUTH,
        lambda s: (change(s.runs[1], status="failed"), s.tell("cron", 21, "failed")),
    ),
    "a cancellation that nobody asked for": (checker.TRUTH, lambda s: change(s.runs[1], status="cancelled")),
    "a body before its recorded start": (checker.TRUTH, lambda s: change(s.runs[1], started=20.5)),
    "a body after its recorded end": (checker.TRUTH, lambda s: change(s.runs[1], finished=20.5)),
    "a body without a run": (checker.TRUTH, lambda s: s.bodies.append(Body("cron", "", 50, 51))),
    "a loss without a cause": (checker.TRUTH, lambda s: s.lose(1, at=27, pids=[8])),
    "a daily count that is off": (checker.COUNTS, lambda s: change(s.cron, tallies={"1970-01-01": [2, 1, 0]})),
    "a process that exits": (checker.MISHAP, lambda s: s.evidence.mishaps.append("beat 1 exited")),
}
SOUND = {
    "no fault": lambda s: None,
    "a skip while the job was busy": Story.skip,
    "a miss that is told": lambda s: s.miss(at=23),
    "a loss in time": lambda s: s.lose(1, at=27),
    "a loss that a long outage delays": lambda s: s.lose(1, at=60, fault_end=55),
    "a lost body that goes on in a frozen worker": lambda s: overlap(s, fault_end=20),
    "an alert in the rest of a digest": lambda s: undelivered(s, "[digest] 16 alerts\n... and 1 more"),
}


@pytest.mark.parametrize("name", FAULTY)
def test_the_checker_finds(name):
    rule, spoil = FAULTY[name]
    spoil(story := Story())
    assert story.broken_rules() == {rule}


@pytest.mark.parametrize("name", SOUND)
def test_the_checker_accepts(name):
    SOUND[name](story := Story())
    assert story.broken_rules() == set()


def test_a_lost_body_may_overlap_only_where_its_worker_was_frozen_or_cut_off():
    overlap(story := Story(), pids=[8])
    assert checker.OVERLAP in story.broken_rules()
