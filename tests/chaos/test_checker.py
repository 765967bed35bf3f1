"""Each kind of violation, in evidence that is made up."""

import json
import math
import time
from dataclasses import replace

import pytest

from tests.chaos import calls, checker, faults, flows, gathering, harm, limits, storm, waits
from tests.chaos.evidence import (
    COMMITTED,
    ROLLED_BACK,
    UNKNOWN,
    Body,
    Call,
    Evidence,
    Fault,
    Incident,
    Job,
    Limit,
    Request,
    Run,
    Spell,
)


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

    def pause(self, *records):
        """The cron job is paused over the slots 30, 40 and 50. Each record is a first slot, a last one and a count."""
        self.cron.pauses = [Spell(25, 55, period=10)]
        for slot, last, count in records:
            facts = {"reason": "the job was paused", "slot_count": count, "last_slot": last}
            self.runs.append(Run(f"pause {slot}", "cron", "skipped", slot, slot, finished=slot, **facts))

    def time_out(self, *, thread_until):
        change(self.cron, timeout=1)
        change(self.runs[1], status="failed")
        change(self.bodies[1], ending="")
        self.bodies.append(Body("cron", self.runs[1].id, 20, thread_until, step="thread", pid=7))
        self.tell("cron", 21, "failed")

    def freeze_part(self, *, until, lost=("part 1",), pids=(8,)):
        """Its run times out at 21, and the frozen process resumes at 30."""
        self.time_out(thread_until=20.5)
        change(self.runs[1], lost_parts=frozenset(lost))
        self.bodies.append(Body("cron", self.runs[1].id, 20.5, until, step="part 1", pid=8))
        self.evidence.faults.append(Fault("frozen", "child", 20.6, 30, set(pids)))

    def request(self, job, at, *, start, end=None, pid=7, **policy):
        if job not in {each.name for each in self.evidence.jobs}:
            self.evidence.jobs.append(Job(job, [], **{"may_overlap": True} | policy))
        self.add(job, at, start)
        change(self.runs[-1], is_manual=True, created=at, finished=end or start + 1, pid=pid)
        change(self.bodies[-1], last_sign=end or start + 1, pid=pid)

    def wait(self, *, processes=1, until=90, **policy):
        """A run waits from 50 on."""
        change(self.evidence, processes=processes)
        self.request("waiter", 50, start=until, **policy)

    def backlog(self, job):
        """Its short runs keep one process busy from 50 to 90."""
        for halves in range(100, 180):
            self.request(job, 49, start=halves / 2, end=halves / 2 + 0.5)

    def line_up(self, *, since):
        """Short runs of several jobs start one every ten seconds."""
        for start in (60, 70, 80):
            self.request(f"job {start}", since + start / 1000, start=start, end=start + 0.1)

    def call(self, at, *, fate=COMMITTED, job="mail", **facts):
        """Its transaction takes 0.2 s."""
        times = {"returned": at + 0.1, "committing": at + 0.1, "ended": at + 0.2}
        self.evidence.calls.append(call := Call(f"call {at}", job, at, fate, **times | facts))
        return call

    def enqueue(self, at=50, *, start=51, end=None, job="mail", limit=None, tenant=None, pid=7, **facts):
        """A call, and the run that it made."""
        call = self.call(at, job=job, **facts)
        self.request(job, at, start=start, end=end, pid=pid, limits=(limit,) if limit else ())
        change(self.runs[-1], is_enqueued=True, call=call.id, key=call.key)
        change(self.bodies[-1], call=call.id, key=call.key, tenant=tenant)
        change(call, run=self.runs[-1].id)

    def share_key(self, at, *, start, settings_of, **facts):
        """A second call gets the run of one at 50."""
        self.enqueue(start=start, key="a", **facts)
        self.call(at, key="a", run=self.runs[-1].id, **facts)
        for row in (self.runs[-1], self.bodies[-1]):
            change(row, call=f"call {settings_of}")

    def mix_calls(self, *, debounced, settings_of):
        """Of the calls at 50 and 51, only one has `debounce`."""
        self.share_key(51, start=53, settings_of=settings_of)
        change(self.evidence.calls[debounced - 50], debounce=2)

    def cancel(self, *, is_ended=True, **facts):
        self.enqueue(start=55, key="a")
        self.call(52, **{"key": "a", "is_cancel": True, "cancelled": int(is_ended)} | facts)
        if is_ended:
            self.leave_unrun(-1, "cancelled")

    def crowd(self, limit, *starts, **varying):
        """Runs of one second under a limit. Each other argument has a value for each run."""
        for number, start in enumerate(starts):
            own = {name: values[number] for name, values in varying.items()}
            self.enqueue(50 + number / 100, start=start, limit=limit, **own)

    def workflow(self, *, at=50, until=None, attempt=1, **starts):
        """A run of a workflow for the slot 50, with the time at which each step starts. `join` follows `a` and `b`."""
        names = tuple(f"flow/{name}" for name in ("a", "b", "join", "unlock"))
        if attempt == 1:
            self.evidence.jobs.append(Job("flow", [], steps=(frozenset(),), is_workflow=True, clean_ups=names[-1:]))
            self.evidence.jobs += [Job(name, [], may_overlap=True, step_of="flow") for name in names]
            starts = {"a": 50, "b": 50.5, "join": 52, "unlock": 53} | starts
        facts = {"is_manual": True, "series": "flow 1", "step_names": names}
        end = until or max(starts.values()) + 1
        self.runs.append(Run(f"flow {attempt}", "flow", "succeeded", 50, at, at, end, attempt, **facts))
        for name, start in starts.items():
            self.add_step(name, start, attempt, f"flow {attempt}")

    def add_step(self, name, start, attempt, workflow):
        self.add(f"flow/{name}", 50, start, attempt)
        change(self.runs[-1], id=f"{name} {attempt}", is_manual=True, series=f"{name} 1", workflow=workflow)
        parents = {"join": ("flow/a", "flow/b"), "unlock": ("flow/join",)}.get(name, ())
        change(self.bodies[-1], run=f"{name} {attempt}", parents=parents, is_clean_up=name == "unlock")

    def row(self, run_id):
        return next(run for run in self.runs if run.id == run_id)

    def body(self, run_id):
        return next(body for body in self.bodies if body.run == run_id)

    def skip_step(self, run_id):
        self.bodies.remove(self.body(run_id))
        change(self.row(run_id), status="skipped", started=None, reason="not needed", series="")

    def fail_workflow(self, *, skipping=("join 1",), status="failed"):
        """At the step `b`."""
        self.workflow()
        change(self.row("b 1"), status="failed")
        change(self.body("b 1"), ending="failed")
        change(self.row("flow 1"), status=status)
        for run_id in skipping:
            self.skip_step(run_id)
        self.tell("flow", 54, "failed")

    def fail_before_any_step(self, reason):
        self.evidence.jobs.append(Job("flow", [], steps=(frozenset(),), is_workflow=True))
        self.runs.append(Run("flow 1", "flow", "failed", 50, 50, 50, 54, reason=reason, is_manual=True))
        self.tell("flow", 54, "failed")

    def do_again(self, *, asked=(), **starts):
        self.fail_workflow()
        change(self.row("join 1"), id="join skipped")
        self.evidence.requests.append(Request("again", "flow 1", 50, 59, ("flow/unlock", *asked)))
        self.workflow(at=60, attempt=2, **{"b": 60, "unlock": 63} | starts)
        self.add_step("join", 62, 1, "flow 2")

    def ask_early(self, *, took):
        self.do_again(a=60, asked=["flow/a"])
        change(self.evidence.requests[-1], at=45, took=took)

    def cancel_workflow(self, *, is_asked):
        self.workflow()
        for run_id in ("flow 1", "join 1"):
            change(self.row(run_id), status="cancelled")
        self.evidence.requests += [Request("cancel", "flow 1", 50, 52.5)] * is_asked

    def tell(self, job, at, rule):
        self.evidence.incidents.append(Incident(job, at, math.inf, (rule,)))
        self.evidence.messages.append(f"[{rule}] {job}\nJob: {job}")

    def broken_rules(self):
        for job in self.evidence.jobs:
            ran = [run.status for run in self.runs if run.job == job.name and not run.is_unrun]
            job.totals = (len(ran), ran.count("succeeded"), ran.count("failed") + ran.count("lost"))
            job.tallies = job.tallies or ({"1970-01-01": list(job.totals)} if ran else {})
        return {violation.rule for violation in checker.violations(self.evidence)}


def change(row, **values):
    vars(row).update(values)


def undelivered(story, *messages):
    story.lose(1, at=27)
    story.evidence.messages[:] = messages


def overlap(story, **loss):
    story.lose(0, at=17, last_sign=20.5, **loss)


def dead_holder(story, *, next_start, **loss):
    story.crowd(Limit("concurrency", 1), 51, next_start, pid=[7, 8])
    story.lose(-2, at=57, **loss)


TWO = Limit("concurrency", 2)
ONE_FOR_A_TENANT = Limit("concurrency", 1, "tenant")
ONE_FOR_A_KEY = Limit("key", 1, "key")
TWO_IN_FIVE_SECONDS = Limit("rate", 2, period=5)


def hold(story, job):
    story.evidence.faults.append(Fault("jobs on hold", "hold", 15, 22, held_jobs={job}, held_between=(16, 21)))


def reduce(story, *results):
    """The second-delay job's last run has two parts."""
    change(story.delay, steps=[{"body"}, {"part 0", "part 1", "reduce"}])
    story.bodies.append(replace(story.bodies[-1], step="reduce", results=results))


FAULTY = {
    "a start during a hold": (checker.HOLD, lambda s: hold(s, "cron")),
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
    "a success that left out a step": (checker.TRUTH, lambda s: change(s.cron, steps=[{"body", "reduce"}])),
    "a failure that never happened": (
        checker.TRUTH,
        lambda s: (change(s.runs[1], status="failed"), s.tell("cron", 21, "failed")),
    ),
    "a cancellation that nobody asked for": (checker.TRUTH, lambda s: change(s.runs[1], status="cancelled")),
    "a body before its recorded start": (checker.TRUTH, lambda s: change(s.runs[1], started=20.5)),
    "a body after its recorded end": (checker.TRUTH, lambda s: change(s.runs[1], finished=20.5)),
    "another run's output": (
        checker.TRUTH,
        lambda s: (change(s.bodies[0], output="own"), change(s.runs[0], output="other")),
    ),
    "a log line that is lost": (checker.TRUTH, lambda s: change(s.bodies[0], line="working")),
    "a part that its reduce step lacks": (checker.TRUTH, lambda s: reduce(s, (0, "part 0"))),
    "parts with each other's output": (checker.TRUTH, lambda s: reduce(s, (0, "part 1"), (1, "part 0"))),
    "a body without a run": (checker.TRUTH, lambda s: s.bodies.append(Body("cron", "", 50, 51))),
    "a loss without a cause": (checker.TRUTH, lambda s: s.lose(1, at=27, pids=[8])),
    "a daily count that is off": (checker.COUNTS, lambda s: change(s.cron, tallies={"1970-01-01": [2, 1, 0]})),
    "a pause without a record": (checker.SLOT, Story.pause),
    "a pause with two records": (checker.SLOT, lambda s: s.pause((30, 40, 2), (50, 50, 1))),
    "a pause with a wrong count": (checker.SLOT, lambda s: s.pause((30, 50, 2))),
    "a run in a pause": (checker.CHANGE, lambda s: (s.add("cron", 30), change(s.cron, pauses=[Spell(25, 35, 10)]))),
    "a pause that never was": (checker.CHANGE, lambda s: s.leave_unrun(1, "skipped", reason="the job was paused")),
    "a run that ignores a new lock": (
        checker.OVERLAP,
        lambda s: s.request("other", 10, start=10.5, passing_locks=[("till", 9, 12)]),
    ),
    "a job that overlaps its deleted namesake": (
        checker.OVERLAP,
        lambda s: (
            s.request("other", 50, start=50, end=55, may_overlap=False),
            change(s.runs[-1], status="cancelled", job_id=1, job_deleted=51),
            s.request("other", 52, start=52),
        ),
    ),
    "a thread that outlives a timeout": (harm.HARM, lambda s: s.time_out(thread_until=21.5)),
    "a body that outlives a cancel": (
        harm.HARM,
        lambda s: change(s.runs[1], status="cancelled", job_deleted=20.2, finished=20.5),
    ),
    "a frozen part that outlives a timeout, and is not lost": (harm.HARM, lambda s: s.freeze_part(until=31, lost=())),
    "a lost part that goes on, and was not frozen": (harm.HARM, lambda s: s.freeze_part(until=31, pids=(9,))),
    "a lost part that goes on long after it resumes": (harm.HARM, lambda s: s.freeze_part(until=40)),
    "a change that reaches a later run": (harm.HARM, lambda s: change(s.bodies[1], leftovers=["logging"])),
    "a fork that executes a run": (harm.HARM, lambda s: change(s.bodies[1], pid=8)),
    "a wait beside an idle worker": (waits.WAIT, Story.wait),
    "a wait behind a full worker while another is idle": (
        waits.WAIT,
        lambda s: (s.request("hog", 49, start=49, end=90), s.wait(processes=2)),
    ),
    "a wait behind another job's backlog": (waits.WAIT, lambda s: (s.backlog("other"), s.wait())),
    "a backlog that stands still": (waits.WAIT, lambda s: (s.backlog("waiter"), s.wait(until=110))),
    "a wait while newer runs of the job start at once": (
        waits.WAIT,
        lambda s: (s.wait(), [s.request("waiter", at, start=at, end=at + 0.1) for at in range(55, 90, 5)]),
    ),
    "a wait while later runs of other jobs go ahead": (waits.WAIT, lambda s: (s.line_up(since=51), s.wait())),
    "a wait for a lock that is free": (waits.WAIT, lambda s: s.wait(locks=("till",))),
    "a wait that outlasts a corrected queue": (waits.WAIT, lambda s: s.wait(rerouted=[60])),
    "a wait that outlasts a fault": (
        waits.WAIT,
        lambda s: (s.wait(), s.evidence.faults.append(Fault("emptied", "broker", 50, 51))),
    ),
    "a commit without a run": (calls.DURABLE, lambda s: s.call(50)),
    "a commit whose key's run is gone": (calls.DURABLE, lambda s: s.call(50, key="a", run="gone")),
    "a run of a rollback": (calls.DURABLE, lambda s: s.enqueue(fate=ROLLED_BACK)),
    "a call with two runs": (calls.DURABLE, lambda s: (s.enqueue(), s.enqueue(start=53))),
    "a body with other settings": (calls.DURABLE, lambda s: (s.enqueue(), change(s.bodies[-1], call="other"))),
    "an enqueued run that is given up": (
        calls.DURABLE,
        lambda s: (
            s.enqueue(),
            s.leave_unrun(-1, "missed", reason="late", created=52),
            s.tell("mail", 52, "overdue"),
        ),
    ),
    "a committed run that never starts": (
        checker.ENDS,
        lambda s: (s.enqueue(), s.leave_unrun(-1, "queued", finished=None)),
    ),
    "an enqueued run that is not counted": (
        checker.COUNTS,
        lambda s: (s.enqueue(), change(s.evidence.jobs[-1], tallies={"1970-01-01": [0, 0, 0]})),
    ),
    "a start before the commit": (calls.DELAY, lambda s: s.enqueue(committing=52)),
    "a start before the delay is over": (calls.DELAY, lambda s: s.enqueue(delay=2)),
    "a debounce that does not postpone": (calls.DELAY, lambda s: s.share_key(51, start=52, settings_of=51, debounce=2)),
    "a change that no run follows": (calls.KEY, lambda s: s.share_key(51.5, start=51, settings_of=50)),
    "a debounce that keeps old settings": (calls.KEY, lambda s: s.share_key(51, start=53, settings_of=50, debounce=2)),
    "new settings without a debounce": (calls.KEY, lambda s: s.share_key(51, start=53, settings_of=51)),
    "a plain call that overrides a debounce": (calls.KEY, lambda s: s.mix_calls(debounced=50, settings_of=51)),
    "a debounce that yields to a plain call": (calls.KEY, lambda s: s.mix_calls(debounced=51, settings_of=50)),
    "two runs that wait for one key": (calls.KEY, lambda s: s.crowd(ONE_FOR_A_KEY, 51, 53, key="aa")),
    "two runs of a key at once": (
        limits.LIMIT,
        lambda s: (s.enqueue(key="a", limit=ONE_FOR_A_KEY), s.enqueue(51.1, start=51.5, key="a")),
    ),
    "a run that outlives its cancel": (calls.CANCEL, lambda s: s.cancel(is_ended=False)),
    "a cancel that outlives its rollback": (calls.CANCEL, lambda s: s.cancel(fate=ROLLED_BACK)),
    "a cancel of another key's run": (calls.CANCEL, lambda s: s.cancel(key="b")),
    "too many runs at once": (limits.LIMIT, lambda s: s.crowd(TWO, 51, 51.2, 51.4)),
    "too many runs of a tenant": (limits.LIMIT, lambda s: s.crowd(ONE_FOR_A_TENANT, 51, 51.2, tenant=[0, 0])),
    "too many holders of a counted lock": (limits.LIMIT, lambda s: s.crowd(TWO, 51, 51.2, 51.4, job="abc")),
    "too many runs in a process": (limits.LIMIT, lambda s: s.crowd(Limit("per_process", 1, "pid"), 51, 51.2)),
    "too many starts": (limits.LIMIT, lambda s: s.crowd(TWO_IN_FIVE_SECONDS, 51, 53, 55)),
    "a place that a dead holder keeps": (waits.WAIT, lambda s: dead_holder(s, next_start=120)),
    "a join before one of its parents has ended": (flows.ORDER, lambda s: s.workflow(join=51.2)),
    "a join before one of its parents has begun": (flows.ORDER, lambda s: s.workflow(b=53.5, until=55)),
    "a step after a failure": (flows.ORDER, lambda s: s.fail_workflow(skipping=())),
    "a clean-up before its turn": (
        flows.ORDER,
        lambda s: (s.fail_workflow(), change(s.row("join 1"), created=53.5, finished=53.5)),
    ),
    "a request to repeat that was answered before the success": (flows.REPEAT, lambda s: s.ask_early(took=1)),
    "a join that runs twice": (flows.JOIN, lambda s: (s.workflow(unlock=55), s.add_step("join", 53.5, 2, "flow 1"))),
    "a success that is repeated unasked": (flows.REPEAT, lambda s: s.do_again(a=60)),
    "a workflow that never ends": (
        flows.HANG,
        lambda s: (s.workflow(), change(s.row("flow 1"), status="running", finished=None)),
    ),
    "a workflow that stands still between steps": (flows.HANG, lambda s: s.workflow(join=80, unlock=81)),
    "a workflow that ends long after its steps": (flows.HANG, lambda s: s.workflow(until=80)),
    "a workflow that ends before its steps": (flows.RESULT, lambda s: s.workflow(until=53.5)),
    "a workflow that succeeds despite a step": (flows.RESULT, lambda s: s.fail_workflow(status="succeeded")),
    "a workflow that fails without a failed step": (
        flows.RESULT,
        lambda s: (s.workflow(), change(s.row("flow 1"), status="failed"), s.tell("flow", 54, "failed")),
    ),
    "a workflow that fails before any step": (flows.RESULT, lambda s: s.fail_before_any_step("an error")),
    "a clean-up that is skipped": (flows.RESULT, lambda s: s.fail_workflow(skipping=("join 1", "unlock 1"))),
    "a step of a later edition": (flows.GRAPH, lambda s: (s.workflow(), change(s.body("join 1"), edition=2))),
    "a workflow that is cancelled unasked": (checker.TRUTH, lambda s: s.cancel_workflow(is_asked=False)),
    "a failed workflow without an alert": (
        checker.ALERT,
        lambda s: (s.fail_workflow(), s.evidence.incidents.clear()),
    ),
    "a process that exits": (checker.MISHAP, lambda s: s.evidence.mishaps.append("beat 1 exited")),
}
SOUND = {
    "no fault": lambda s: None,
    "an output and a log line": lambda s: (
        change(s.bodies[0], output="own", line="working"),
        change(s.runs[0], output="own", lines={"working"}),
    ),
    "a reduce step with all its parts": lambda s: reduce(s, (1, "part 1"), (0, "part 0")),
    "a start while other jobs are held": lambda s: hold(s, "delay"),
    "a skip while the job was busy": Story.skip,
    "a miss that is told": lambda s: s.miss(at=23),
    "a loss in time": lambda s: s.lose(1, at=27),
    "a loss while only the main process is frozen": lambda s: (
        s.evidence.main_pids.update({"": 6}),
        s.lose(1, at=27, pids=[6]),
    ),
    "a loss that a long outage delays": lambda s: s.lose(1, at=60, fault_end=55),
    "a lost body that goes on in a frozen worker": lambda s: overlap(s, fault_end=20),
    "a pause with its record": lambda s: s.pause((30, 50, 3)),
    "a run from before a new lock": lambda s: s.request("other", 10, start=10.5, passing_locks=[("till", 10.7, 12)]),
    "a cancel by a deletion": lambda s: change(s.runs[1], status="cancelled", job_deleted=20.5),
    "a timeout that ends its thread": lambda s: s.time_out(thread_until=20.9),
    "a lost part that is stopped once it resumes": lambda s: s.freeze_part(until=31),
    "a wait while every process is busy": lambda s: (s.request("hog", 49, start=49, end=90), s.wait()),
    "a wait behind its own job's backlog": lambda s: (s.backlog("waiter"), s.wait()),
    "a backlog that drains out of order": lambda s: (s.backlog("waiter"), s.request("waiter", 48, start=90)),
    "a wait for one run of each other job": lambda s: (s.line_up(since=49), s.wait()),
    "a wait for a lock that is held": lambda s: (
        s.request("holder", 49, start=49, end=90, pid=8, locks=("safe",)),
        s.wait(processes=2, locks=("safe",)),
    ),
    "a wait on a mistyped queue": lambda s: s.wait(rerouted=[89]),
    "a wait for a message that a fault has cost": lambda s: (
        s.wait(until=75),
        s.evidence.faults.append(Fault("emptied", "broker", 50, 51)),
    ),
    "a commit with its run": Story.enqueue,
    "a rollback without a run": lambda s: s.call(50, fate=ROLLED_BACK),
    "an unanswered commit, with or without a run": lambda s: (s.enqueue(fate=UNKNOWN), s.call(60, fate=UNKNOWN)),
    "a delay that is kept": lambda s: s.enqueue(delay=1),
    "a second call for a waiting key": lambda s: s.share_key(51, start=53, settings_of=50),
    "a debounce": lambda s: s.share_key(51, start=53, settings_of=51, debounce=2),
    "a plain call after a debounce": lambda s: s.mix_calls(debounced=50, settings_of=50),
    "a debounce after a plain call": lambda s: s.mix_calls(debounced=51, settings_of=51),
    "a debounce at its limit": lambda s: s.share_key(59.5, start=60, settings_of=59.5, debounce=1),
    "a change during a run, and a later run": lambda s: (
        s.enqueue(key="a", limit=ONE_FOR_A_KEY),
        s.enqueue(51.1, start=52, key="a"),
    ),
    "a cancel": Story.cancel,
    "a cancel that is rolled back": lambda s: s.cancel(is_ended=False, fate=ROLLED_BACK, cancelled=1),
    "as many runs as a limit allows": lambda s: s.crowd(TWO, 51, 51.2, 52),
    "a run for each tenant": lambda s: s.crowd(ONE_FOR_A_TENANT, 51, 51.2, tenant=[0, 1]),
    "as many starts as a rate allows": lambda s: s.crowd(TWO_IN_FIVE_SECONDS, 51, 51.1, 56),
    "a dead holder's place that is passed on": lambda s: dead_holder(s, next_start=58),
    "a lost body beyond a limit": lambda s: dead_holder(s, next_start=58, last_sign=58.5, fault_end=58),
    "a workflow": Story.workflow,
    "a failed workflow that cleans up": Story.fail_workflow,
    "a workflow that times out before any step": lambda s: s.fail_before_any_step("timed out after 4s"),
    "a workflow that is done again": Story.do_again,
    "a success that is repeated on request": lambda s: s.do_again(a=60, asked=["flow/a"]),
    "a request to repeat that was answered after the success": lambda s: s.ask_early(took=14),
    "a cancelled workflow": lambda s: s.cancel_workflow(is_asked=True),
    "a workflow that stands still for a fault": lambda s: (
        s.workflow(join=80, unlock=81),
        s.evidence.faults.append(Fault("frozen", "database", 52, 79)),
    ),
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


def test_a_long_run_deals_as_many_faults_as_it_is_asked_for_and_every_kind():
    kinds = [kind for waves in storm.bursts(1, 500, has_servers=True) for wave in waves for kind in wave]
    assert (len(kinds), set(kinds)) == (500, set(faults.ALL))


def test_a_lost_body_may_overlap_only_where_its_worker_was_frozen_or_cut_off():
    overlap(story := Story(), pids=[8])
    assert checker.OVERLAP in story.broken_rules()


def test_a_witness_line_that_a_kill_cut_short_is_passed_over(tmp_path):
    facts = {"event": "start", "at": time.time() + 60, "job": "cron", "run": "run"}
    first, cut, last = (json.dumps(facts | {"body": pid, "pid": pid}) for pid in (1, 2, 3))
    (tmp_path / "witness.jsonl").write_text(f"{first}\n{cut[:40]}{last}\n")
    assert [body.pid for body in gathering.bodies(tmp_path)] == [1, 3]
    assert gathering.latest_starters(tmp_path, ["cron"]) == {3}
