"""Plays the beat, the broker and the workers, and tells the model what the bodies do."""

from datetime import timedelta

from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import nodes
from steadybeat.ledger.enqueued import sweeping
from steadybeat.ledger.enqueued.pulling import Ended
from steadybeat.ledger.holds import holding
from steadybeat.ledger.models import Node, NodeKind, Run
from steadybeat.ledger.runs import outbox, postgres_fast_path
from steadybeat.ledger.slots import firing, pauses
from steadybeat.ledger.upkeep import due, pruning, reaping, resending, rollups, waiters
from steadybeat.tasks.execution import executor_run
from tests.stateful import history, starts
from tests.stateful.model import Body
from tests.support import engine

EXECUTOR = "sync-shop"
LOST_WITHIN = timedelta(seconds=30)


class Processes:
    def __init__(self, clock, model):
        self.clock = clock
        self.model = model
        self.messages = []
        """The ids of the runs on the broker."""
        self._sweeper = sweeping.Sweeper()
        self._node = Node(role=NodeKind.BEAT, name="beat")
        nodes.report_alive(self._node)

    def instant(self):
        """No two transactions have the same time on a real clock."""
        self._move_clock(0.001)
        return self.clock.now

    def wait(self, seconds):
        """Meanwhile, the database is up and live workers renew their leases. Nothing else is done."""
        self._move_clock(seconds)
        self._node.seen_at = self.clock.now
        nodes.report_alive(self._node)
        alive = [body.run.id for body in self.model.running() if not body.silent_since]
        Run.objects.filter(pk__in=alive, stage="running").update(due_at=self.clock.now + nodes.lease())

    def fire(self, *, dies=False):
        now = self.instant()
        if due.has_holds():
            holding.end_due()
        if due.has_paused_slots():
            pauses.skip_due_slots()
        fired = firing.fire_due_jobs()
        if not dies:
            self.publish(fired)
        history.read(self.model, now)
        history.no_slot_is_left_out(self.model, now)

    def upkeep(self):
        """Beat's other duties, each behind the check with which beat skips it."""
        now = self.instant()
        if due.has_edits():
            engine.follow_edits()
        if due.may_need_reaping():
            reaping.reap()
        sweeping.line_up_due_runs()
        self._sweeper.sweep()
        self.publish(waiters.grant_due())
        if not self.messages:
            resending.find_lost_messages(lambda queue: 0)
        self.publish(outbox.take_due())
        history.read(self.model, now)
        silent = [body for body in self.model.running() if body.silent_since]
        assert all(now - body.silent_since < LOST_WITHIN for body in silent), "a dead worker's run is not lost"

    def prune(self):
        self.instant()
        rollups.advance()
        assert not all(pruning.prune() for _ in range(20)), "pruning spins"
        pruning.prune_records()

    def publish(self, outgoing):
        works = [work for _, work in outgoing]
        for work in works:
            work.queue = "default"
        outbox.mark_sent(works)
        self.messages += [work.id for work in works]

    def deliver(self, run_id):
        self.instant()
        if claim := postgres_fast_path.claim_run(run_id, engine.claimant(), (EXECUTOR,), ""):
            self._start([claim])

    def pull(self, room):
        self.instant()
        self._exchange(engine.puller(), [], engine.claimant(), room)

    def take_all(self):
        while self.messages:
            self.deliver(self.messages.pop(0))
        self.pull(3)

    def end(self, body, status, *, goes_on):
        """With `goes_on`, the process takes whatever this releases. A lost run's body reports too late to count."""
        now = self.instant()
        if not body.status:
            body.status = status
            body.ended_at = now
        outcome = Outcome(Status(status))
        successor = engine.claimant() if goes_on else None
        if body.puller:
            self._exchange(body.puller, [Ended(body.claim, outcome)], successor, 1)
        else:
            following, outgoing = executor_run.report_run(body.claim, outcome, [], None, successor)
            self.publish(outgoing)
            self._start([following] if following else [])

    def _exchange(self, puller, ended, claimant, room):
        result = puller.exchange(ended, claimant, room)
        self.publish(result.outgoing)
        self._start(result.claims, puller)

    def _start(self, claims, puller=None):
        for claim in claims:
            body = Body(self.model.jobs[claim.run.job_id], claim, self.clock.now, puller)
            starts.check(self.model, body)
            self.model.bodies.append(body)
            body.job.rate_starts.append(body)

    def _move_clock(self, seconds):
        before = self.clock.now
        self.clock.advance(seconds=seconds)
        for job in self.model.jobs.values():
            if job.is_in_force:
                job.add_slots(before, self.clock.now)
