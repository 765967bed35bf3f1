"""What the checker is given: the witness's bodies, the ledger's rows and the faults. Times are Unix seconds."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

PRECISION = 0.001
SLACK_SECONDS = 6
"""For a busy machine, and the five seconds for which a frozen process may keep a row locked."""
COMMITTED, ROLLED_BACK, UNKNOWN = "committed", "rolled back", "unknown"


class Violation(NamedTuple):
    rule: str
    detail: str


@dataclass
class Body:
    """One execution, as its witness saw it."""

    job: str
    run: str
    start: float
    last_sign: float
    ending: str = ""
    """Succeeded or failed; empty if it was killed or stopped."""
    step: str = "body"
    attempt: int = 1
    pid: int = 0
    """Of the pool process, also for its subprocess."""
    leftovers: tuple = ()
    """What it found in its process that an earlier body had changed."""
    call: str = ""
    """The call whose settings it got, if it was enqueued. They hold its key and its tenant too."""
    key: str | None = None
    tenant: int | None = None
    parents: tuple = ()
    """For a workflow's step: the jobs of the steps that its definition comes after."""
    is_clean_up: bool = False
    edition: int = 0
    """Of its workflow's definition."""
    line: str = ""
    """What it logged."""
    output: str | None = None
    """What it returns, if that is its run's output."""
    results: tuple = ()
    """For a reduce step: the item and the output of each part."""


@dataclass
class Call:
    """One run that application code asked for, or one cancel, as the caller saw it."""

    id: str
    job: str
    asked: float
    fate: str = UNKNOWN
    ending: str = "commit"
    """What the caller meant to do."""
    returned: float = math.inf
    committing: float = 0
    """Just before its transaction's commit was sent."""
    ended: float = math.inf
    """When the caller learnt that it had committed."""
    key: str | None = None
    delay: float = 0
    debounce: float = 0
    run: str = ""
    """The id that it was given."""
    is_cancel: bool = False
    cancelled: int = 0

    def __str__(self):
        return f"{self.job} call {self.id} (at {self.asked:.3f}, {self.ending})"


@dataclass
class Run:
    id: str
    job: str
    status: str
    slot: float
    created: float
    started: float | None = None
    finished: float | None = None
    attempt: int = 1
    reason: str = ""
    retried: bool = False
    slot_count: int = 1
    last_slot: float | None = None
    pid: int | None = None
    worker: str = ""
    lost_parts: frozenset = frozenset()
    """The steps, among its parts, that were given up for lost at least once."""
    ready: float | None = None
    """When its delay ended, if it is a retry or was enqueued."""
    is_manual: bool = False
    """Its slot is then the time of the request."""
    job_id: int = 0
    """Tells apart the jobs that have had one name."""
    job_deleted: float = math.inf
    is_enqueued: bool = False
    series: str = ""
    """The id of its first attempt, if this is a later one."""
    call: str = ""
    """The call whose settings it has."""
    key: str | None = None
    workflow: str = ""
    """For a step: the id of its workflow's run, whose slot it has."""
    step_names: tuple = ()
    """For a workflow: the jobs of its steps."""
    output: object = None
    lines: frozenset = frozenset()

    def __str__(self):
        return f"{self.job} run {self.id} (slot {self.slot:.3f}, attempt {self.attempt}, {self.status})"

    @property
    def is_unrun(self):
        return self.status in ("skipped", "missed")

    def has_lost(self, body):
        return self.status == "lost" or body.step in self.lost_parts


@dataclass
class Request:
    """An operator has asked to cancel a workflow's run, or to do it again, and then maybe for steps that succeeded."""

    kind: str
    run: str
    slot: float
    at: float
    steps: tuple = ()
    took: float = 0
    """It may have taken effect at any moment until it was answered."""


class Spell(NamedTuple):
    """A time in which a job was active, or paused, under one schedule. A second-delay job has no period."""

    start: float
    end: float
    period: float = 0
    origin: float = 0


class Limit(NamedTuple):
    """So many bodies at once or, with a period, so many starts in it. Jobs that share a limit have equal ones."""

    name: str
    size: int
    per: str = ""
    """The attribute of a body by which it counts."""
    period: float = 0


@dataclass
class Job:
    name: str
    spells: list[Spell]
    delay: float | None = None
    may_overlap: bool = False
    locks: tuple = ()
    limits: tuple = ()
    attempts: int = 1
    steps: tuple = (frozenset({"body"}),)
    """What a run must have executed to succeed, for each executor that the job has had."""
    timeout: float = math.inf
    pauses: list[Spell] = field(default_factory=list)
    passing_locks: list[tuple] = field(default_factory=list)
    """Locks that it had only for a while, each with the times between which it surely did."""
    rerouted: list[float] = field(default_factory=list)
    """When a queue that nobody serves was corrected."""
    tallies: dict = field(default_factory=dict)
    totals: tuple = (0, 0, 0)
    occupied: int = 0
    is_workflow: bool = False
    clean_ups: tuple = ()
    """For a workflow: the jobs of the steps that always run."""
    step_of: str = ""
    """The workflow, if this stands for a step."""

    @property
    def all_locks(self):
        return {*self.locks, *(lock for lock, _, _ in self.passing_locks), *(limit.name for limit in self.limits)}


@dataclass
class Fault:
    kind: str
    target: str
    start: float
    end: float = math.inf
    pids: frozenset = frozenset()
    """The processes that it killed or froze."""
    hinders: bool = True
    """Whether work may be late because of it."""
    spares_reaper: bool = False
    """Whether losses must be declared in time all the same."""
    cuts_off: bool = False
    """Whether it keeps processes from the database."""
    unheard: str = ""
    """The platform alert that it called for, if that did not reach the channel while the fault lasted."""
    held_jobs: frozenset = frozenset()
    held_between: tuple = (0, 0)
    """From when the operator was told that they are held, until the release was asked for."""


class Incident(NamedTuple):
    subject: str
    opened: float
    closed: float
    alerts: tuple
    """The rule of each alert."""


@dataclass
class Evidence:
    lease: float
    end: float
    processes: int = 1
    """How many pool processes the workers have in all."""
    main_pids: dict = field(default_factory=dict)
    """By the worker's name."""
    jobs: list[Job] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    bodies: list[Body] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    """The title and text of each message that the alert channel accepted."""
    held_locks: list[str] = field(default_factory=list)
    mishaps: list[str] = field(default_factory=list)
    """What went wrong in plain sight, such as a process that exited by itself."""

    @property
    def allowance(self):
        """The promised 30 s are one and a half leases."""
        return 1.5 * self.lease + SLACK_SECONDS

    @cached_property
    def job_by_name(self):
        return {job.name: job for job in self.jobs}

    @cached_property
    def run_by_id(self):
        return {run.id: run for run in self.runs}

    @cached_property
    def runs_of(self):
        return grouped(sorted(self.runs, key=lambda run: (run.slot, run.attempt)), lambda run: run.job)

    @cached_property
    def bodies_of(self):
        return grouped(sorted(self.bodies, key=lambda body: body.start), lambda body: body.run)

    @cached_property
    def workflows(self):
        return [run for run in self.runs if self.job_by_name[run.job].is_workflow]

    @cached_property
    def steps_of(self):
        return grouped((run for run in self.runs if run.workflow), lambda run: run.workflow)

    def was_asked(self, kind, run):
        return any(each.kind == kind and each.run == run.id for each in self.requests)

    def was_called_off(self, run):
        """A workflow by an operator, or a step by its workflow's cancel or timeout."""
        if not (flow := self.run_by_id.get(run.workflow)):
            return self.was_asked("cancel", run)
        times_out = flow.started + self.job_by_name[flow.job].timeout
        return self.was_asked("cancel", flow) or (run.finished or math.inf) >= times_out - PRECISION

    def runs_for(self, call):
        """The first attempts that stand for a call."""
        if call.key:
            return [self.run_by_id[call.run]] if call.run in self.run_by_id else []
        return self._first_attempts[call.id]

    @cached_property
    def _first_attempts(self):
        return grouped((run for run in self.runs if run.attempt == 1), lambda run: run.call)

    def may_go_on(self, body):
        """The stated limit: the body of a lost run, in a worker that was frozen or cut off."""
        run = self.run_by_id.get(body.run)
        if not (run and run.started and run.has_lost(body)):
            return False
        return any(
            fault.cuts_off or body.pid in fault.pids for fault in self.faults_during(run.started, body.last_sign)
        )

    def faults_during(self, start, end):
        return [fault for fault in self.faults if fault.start <= end and fault.end >= start]

    def was_stopped(self, run):
        """By its timeout or a cancel."""
        if not (run.started and run.finished):
            return False
        is_late = run.finished - run.started >= self.job_by_name[run.job].timeout - PRECISION
        return run.status == "cancelled" or (run.status == "failed" and is_late)

    def silence(self, run):
        """For how long, in calm, a run was in progress after its last sign of life."""
        end = run.finished or self.end
        signs = [body.last_sign for body in self.bodies_of[run.id] if body.last_sign <= end]
        # A mapped run also needs the broker and free workers to get on.
        needs_only_reaper = run.status == "lost" and all(body.step == "body" for body in self.bodies_of[run.id])
        return self.calm(max([run.started, *signs]), end, for_reaper=needs_only_reaper) if run.started else 0

    def calm(self, start, end, *, for_reaper=False):
        """The longest stretch between two times in which no fault excused a delay."""
        return max([0, *(until - since for since, until in self.calm_stretches(start, end, for_reaper=for_reaper))])

    def calm_stretches(self, start, end, *, for_reaper=False):
        for fault in sorted(self.faults_during(start, end), key=lambda fault: fault.start):
            if fault.hinders and not (for_reaper and fault.spares_reaper):
                yield start, fault.start
                start = max(start, fault.end)
        yield start, end


def alerts_in(messages):
    """How often each (rule, subject) is named, in a title or in a line of a digest."""
    return Counter(re.findall(r"^\[([\w-]+)\] ([\w-]+)(?::|$)", "\n".join(messages), re.MULTILINE))


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
