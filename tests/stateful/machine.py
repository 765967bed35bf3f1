"""The rules that Hypothesis mixes, the checks after each of them, and the end at which everything must drain."""

import sys
from contextlib import suppress
from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from steadybeat.ledger import operations
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.slots import backfills
from tests.stateful import choices, counters, history, users
from tests.stateful.choices import names, pick, positions
from tests.stateful.model import Model
from tests.stateful.processes import Processes
from tests.support import engine, repeats

IDLE_ROUNDS = 6
"""Draining has stalled once nothing has ended for this many minutes. No delay, rate or resend takes as long."""


class Ledger(RuleBasedStateMachine):
    def __init__(self, clock):
        super().__init__()
        self.model = Model()
        self.processes = Processes(clock, self.model)

    @initialize(jobs=st.tuples(*[st.tuples(choices.definitions, choices.calls)] * 2), cycle=choices.definitions)
    def begin(self, jobs, cycle):
        """With work under way, since Hypothesis leaves out many of the rules in each example."""
        self._define(choices.CYCLING_JOB, cycle)
        for name, (fields, calls) in zip(choices.JOB_NAMES, jobs, strict=True):
            self._define(name, fields)
            self.run_now(name, times=2, starts=False)
            self.enqueue(name, calls, rolls_back_last=False, starts=True)

    # Operators and application code

    @rule(name=names, fields=choices.definitions)
    def define(self, name, fields):
        self._define(name, fields)

    @rule(name=names, change=choices.changes, starts=st.booleans())
    def edit(self, name, change, starts):
        """Sets one key, or removes it if it has that value already."""
        key, value = change
        fields = dict(job.fields) if (job := self.model.job(name)) else {"schedule": "manual"}
        if fields.pop(key, None) != value or key == "schedule":
            fields[key] = value
        self._define(name, fields)
        self._start_if(starts)

    @rule(name=names, keeps_history=st.booleans(), returns=st.booleans())
    def remove(self, name, keeps_history, returns):
        if job := self._job(name):
            users.remove(self.model, job, keeps_history=keeps_history)
            if returns:
                self._define(name, job.fields)

    @rule(name=names)
    def pause_or_resume(self, name):
        if job := self._job(name):
            with suppress(RefusedError):
                users.set_paused(job, not job.paused)

    @rule(tag=choices.tags, seconds=st.sampled_from([50, None]), starts=st.booleans())
    def hold_or_release(self, tag, seconds, starts):
        now = self.processes.instant()
        with suppress(RefusedError):
            if tag in self.model.holds:
                users.release(self.model, tag)
            else:
                users.hold(self.model, now, tag, seconds)
        self._start_if(starts)

    @rule(name=names, calls=choices.calls, rolls_back_last=st.booleans(), starts=st.booleans())
    def enqueue(self, name, calls, rolls_back_last, starts):
        for number, (shop, options) in enumerate(calls, 1):
            if job := self._job(name):
                with suppress(RefusedError):
                    commits = number < len(calls) or not rolls_back_last
                    users.enqueue(self.model, self.processes.clock.now, job, shop, options, commits=commits)
                self._read()
        self._start_if(starts)

    @rule(name=names, times=st.integers(1, 3), starts=st.booleans())
    def run_now(self, name, times, starts):
        for _ in range(times):
            self.processes.instant()
            with suppress(RefusedError):
                engine.run_now(name)
        self._start_if(starts)

    @rule(name=names)
    def skip_next(self, name):
        self.processes.instant()
        with suppress(RefusedError):
            operations.skip_next(name, actor="test")

    @precondition(lambda self: self.model.unfinished())
    @rule(position=positions, by_key=st.booleans())
    def cancel(self, position, by_key):
        self.processes.instant()
        run = pick(self.model.unfinished(), position)
        if by_key and run.key and not (job := self.model.jobs[run.job_id]).retired:
            users.cancel_key(self.model, job, run.key)
        else:
            with suppress(RefusedError):
                users.cancel(self.model, run)

    @precondition(lambda self: self.model.runs)
    @rule(position=positions)
    def repeat(self, position):
        self.processes.instant()
        with suppress(RefusedError):
            repeats.again(pick(list(self.model.runs.values()), position), even_if_changed=True)

    @rule(name=names, minutes=st.integers(1, 4))
    def backfill(self, name, minutes):
        now = self.processes.instant()
        with suppress(RefusedError):
            backfills.backfill(name, now - timedelta(minutes=minutes), now, actor="test")

    # Beat, the broker and the workers

    @rule(seconds=choices.seconds)
    def wait_without_beat(self, seconds):
        self.processes.wait(seconds)

    @rule(seconds=choices.seconds, dies=st.booleans())
    def beat(self, seconds, dies):
        self.processes.wait(seconds)
        self.processes.fire(dies=dies)
        if not dies:
            self.processes.upkeep()

    @rule(seconds=choices.seconds, status=choices.outcomes, position=positions)
    def go_on_as_usual(self, seconds, status, position):
        if running := self.model.running():
            self.processes.end(pick(running, position), status, goes_on=True)
        self.beat(seconds, dies=False)
        self.processes.take_all()

    @precondition(lambda self: self.model.unfinished())
    @rule()
    def start_all(self):
        self.processes.upkeep()
        self.processes.take_all()

    @precondition(lambda self: self.processes.messages)
    @rule(position=positions, fate=st.sampled_from(["delivered", "repeated", "lost"]))
    def take_message(self, position, fate):
        run_id = pick(self.processes.messages, position)
        if fate != "repeated":
            self.processes.messages.remove(run_id)
        if fate != "lost":
            self.processes.deliver(run_id)

    @precondition(lambda self: self.model.requests)
    @rule(room=st.integers(1, 3))
    def pull(self, room):
        self.processes.pull(room)

    @precondition(lambda self: self.model.running())
    @rule(position=positions, status=choices.outcomes, goes_on=st.booleans())
    def end(self, position, status, goes_on):
        self.processes.end(pick(self.model.running(), position), status, goes_on=goes_on)

    @precondition(lambda self: self.model.running())
    @rule(position=positions)
    def lose_worker(self, position):
        body = pick(self.model.running(), position)
        body.silent_since = body.silent_since or self.processes.clock.now

    @precondition(lambda self: self._ended())
    @rule(position=positions, status=choices.outcomes)
    def report_late_or_again(self, position, status):
        body = pick(self._ended(), position)
        self.processes.end(body, status if body.status == "lost" else body.status, goes_on=False)

    @precondition(lambda self: self.model.runs)
    @rule(seconds=choices.seconds)
    def prune(self, seconds):
        self.processes.wait(seconds)
        self.processes.prune()

    # Checks. Those on starts are made as each body starts, and that on left-out slots whenever beat has fired.

    @invariant()
    def promises_and_counters_hold(self):
        self._read()
        history.runs_match_bodies(self.model)
        history.enqueued_runs_are_kept(self.model)
        history.retries_follow_failures(self.model)
        history.no_slot_is_recorded_twice(self.model)
        counters.jobs_match_recount(self.model)
        counters.turns_match_runs(self.model)
        counters.places_match_runs(self.model)

    def teardown(self):
        if not sys.exception():  # Hypothesis also calls this after a failure, and when it abandons an example.
            self._lift_holds_and_pauses()
            self._drain()

    def _lift_holds_and_pauses(self):
        for tag in list(self.model.holds):
            self.processes.instant()
            users.release(self.model, tag)
        for job in self.model.jobs.values():
            if not job.retired:
                if not job.is_in_force:
                    self._define(job.name, job.fields | {"enabled": True})
                self.processes.instant()
                users.set_paused(job, False)
        self.processes.fire()

    def _drain(self):
        """No further slot is fired, since a job's slots may come faster than its rate."""
        idle_rounds = 0
        while unfinished := len(self.model.unfinished()):
            assert idle_rounds < IDLE_ROUNDS, f"runs wait for ever: {self.model.unfinished()}"
            self.processes.upkeep()
            self.processes.take_all()
            while alive := [body for body in self.model.running() if not body.silent_since]:
                self.processes.end(alive[0], "succeeded", goes_on=True)
            self.processes.wait(60)
            self.promises_and_counters_hold()
            idle_rounds = idle_rounds + 1 if len(self.model.unfinished()) >= unfinished else 0
            for job in self.model.jobs.values():  # A run that is lost only now may have paused its job.
                if "pause_after" in job.fields and not job.retired:
                    users.set_paused(job, False)
        self.processes.fire()
        self.promises_and_counters_hold()

    def _define(self, name, fields):
        users.define(self.model, self.processes.instant(), name, choices.fitted(name, fields))

    def _start_if(self, starts):
        if starts:
            self.start_all()

    def _job(self, name):
        self.processes.instant()
        return self.model.job(name)

    def _ended(self):
        return [body for body in self.model.bodies if body.status]

    def _read(self):
        history.read(self.model, self.processes.clock.now)
