"""Plays beat and worker by hand, one ledger call at a time."""

from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.registry import registry
from steadybeat.ledger import nodes, operations, queries
from steadybeat.ledger.db import database
from steadybeat.ledger.enqueued import sweeping
from steadybeat.ledger.enqueued.pulling import Ended, Puller
from steadybeat.ledger.enqueued.rotation import Position
from steadybeat.ledger.jobs import definition, saving
from steadybeat.ledger.models import Job, Node, NodeKind, Origin, Part, Run, Stage, Step
from steadybeat.ledger.runs import claiming, finishing, outbox, postgres_fast_path
from steadybeat.ledger.slots import firing
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.upkeep import edits
from steadybeat.ledger.workflows import starting
from steadybeat.tasks import discovery
from steadybeat.tasks.broker import messages
from steadybeat.tasks.project import celery_app

_claim = claiming.claim_run


def define(name="job", schedule="manual", executor="noop", *, origin=Origin.CONSOLE, **fields):
    """Create or update a job."""
    spec = parse_job({"name": name, "schedule": schedule, "executor": executor, **fields})
    saving.save_jobs([spec], origin=origin, actor="test")
    return job(name)


def job(name="job"):
    return queries.get_job(name)


def runs(name="job", **filters):
    """Oldest first."""
    return list(Run.objects.filter(job__name=name, **filters).order_by("id"))


def statuses(name="job"):
    return [run.status for run in runs(name)]


def tick():
    """What a beat does, up to marking the messages as sent. Returns their runs and parts."""
    parcels = [*firing.fire_due_jobs(), *outbox.take_due()]
    for of_job, work in parcels:
        work.queue = of_job.policy.queue or work.queue or "default"
    outbox.mark_sent(works := [parcel.work for parcel in parcels])
    return works


def follow_edits():
    while edits.apply_to_waiting_runs(lambda job: (job.policy.queue or "default",) * 2):
        pass


def run_now(name="job"):
    return operations.run_now(name, actor="test")


def retire(name):
    with transaction() as txn:
        definition.retire(txn, txn.lock_job_named(name), actor="test")


def claimant(lacks="", task_id=None):
    return claiming.Claimant("worker", 1, lambda job: lacks, task_id)


def claim(run, lacks=""):
    """By the general path, unless the fixture `claim_path` has put `claim_by_fast_path_first` in its place."""
    return _claim(run.id, claimant(lacks))


def claim_by_fast_path_first(run_id, claimant):
    """As a worker on PostgreSQL that has seen every policy before, so that each run is offered to the fast path."""
    for each in Job.objects.all():
        postgres_fast_path.consider_policy(each)
    of_run = Job.objects.filter(runs=run_id).first() or Job()
    executors = () if claimant.lacks(of_run) else (of_run.executor,)
    return postgres_fast_path.claim_run(run_id, claimant, executors, of_run.name)


def report(claimed, status=Status.SUCCEEDED, output=None, reason=""):
    return finishing.report_outcome(claimed.run, Outcome(status, output, reason, reason))


def execute(run, status=Status.SUCCEEDED, output=None, reason=""):
    return report(claim(run), status, output, reason)


def tick_and_execute(status=Status.SUCCEEDED):
    return [execute(run, status) for run in tick()]


def puller(queue="default"):
    """A process that has been woken by a hint."""
    return Puller(queue, database.now(), Position(), lambda job: (job.policy.queue or "default") == queue)


def pull(room=1, queue="default"):
    """Claim enqueued runs as a worker would, after beat has lined up those that are due."""
    while sweeping.line_up_due_runs():
        pass
    process, claims = puller(queue), []
    while len(claims) < room and not process.is_drained:  # An exchange stops searching after a tenth of a second.
        claims += process.exchange([], claimant(), room - len(claims)).claims
    return claims


def end_pulled(claims, status=Status.SUCCEEDED):
    """Record outcomes as a pulling process would, without claiming more. Returns the runs that it would publish."""
    process = puller()
    outgoing = process.exchange([Ended(each, Outcome(status)) for each in claims], None).outgoing
    process.update_counts()
    return [work for _, work in outgoing]


def drain(queue="default"):
    """Execute enqueued runs as one process would, until none can start. Returns them in the order of their start."""
    while sweeping.line_up_due_runs():
        pass
    process = puller(queue)
    started = []
    ended = []
    while (claims := process.exchange(ended, claimant()).claims) or not process.is_drained:
        started += [each.run for each in claims]
        ended = [Ended(each, Outcome(Status.SUCCEEDED)) for each in claims]
    process.update_counts()
    return started


def start_workflow(run):
    """As a worker does with a workflow's run."""
    starting.start(claim(run), [], None)
    return run


def steps(workflow):
    """The latest attempt of each step that has been released, by its name."""
    found = Step.objects.filter(workflow_id=workflow.id).exclude(run=None).select_related("run").order_by("position")
    return {step.name: step.run for step in found}


def step_statuses(workflow):
    return {name: run.status for name, run in steps(workflow).items()}


def stay_alive(clock, seconds, node=None):
    """Move the clock while a node keeps reaching the database."""
    node = node or Node(role=NodeKind.BEAT, name="beat")
    end = clock.now.timestamp() + seconds
    nodes.report_alive(node)
    while (left := end - clock.now.timestamp()) > 0:
        clock.advance(seconds=min(left, nodes.lease().total_seconds() / 4))
        nodes.report_alive(node)
    return node


def renew_leases():
    """As the workers of all running runs and parts would."""
    for model in (Run, Part):
        model.objects.filter(stage=Stage.RUNNING).update(due_at=database.now() + nodes.lease())


def offers(*queues):
    """The columns of a worker that has every executor, and serves these queues or else the default one."""
    discovery.load_once(celery_app())
    return {"queues": list(queues or [messages.default_queue(celery_app())]), "executors": sorted(registry.executors)}
