"""What the test knows without asking the ledger: what it has asked for, and which bodies it has been told to start."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

MINUTES_BETWEEN_SLOTS = {"* * * * *": 1, "*/2 * * * *": 2}
INTERVAL = timedelta(seconds=45)
DELAY = timedelta(seconds=20)
RATE_PERIOD = timedelta(minutes=1)
EVERY = "every 45s"
SECOND_DELAY = "delay 20s"


@dataclass
class Job:
    id: int
    name: str
    fields: dict
    """As in a job file."""
    scheduled_at: datetime
    paused: bool = False
    retired: bool = False
    deleted: bool = False
    has_had_expiry: bool = False
    slots: set = field(default_factory=set)
    """All that have fallen due."""
    rate_starts: list = field(default_factory=list)
    """The bodies that have started since its rate was set."""

    @property
    def is_in_force(self):
        return self.fields.get("enabled", True) and not self.retired

    @property
    def takes_turns(self):
        return self.fields.get("overlap") != "allow" and "concurrency" not in self.fields

    def add_slots(self, after, until):
        schedule = self.fields["schedule"]
        if schedule == EVERY:
            origin, step = self.scheduled_at, INTERVAL
        elif schedule in MINUTES_BETWEEN_SLOTS:
            origin, step = datetime(2026, 1, 1, tzinfo=UTC), timedelta(minutes=MINUTES_BETWEEN_SLOTS[schedule])
        else:
            return
        numbers = range((after - origin) // step + 1, (until - origin) // step + 1)
        self.slots |= {origin + number * step for number in numbers}


@dataclass
class Request:
    """A committed `enqueue`."""

    shop: int
    key: str | None
    not_before: datetime


@dataclass(eq=False)
class Body:
    job: Job
    claim: object
    started_at: datetime
    puller: object = None
    silent_since: datetime | None = None
    """When its worker froze or died."""
    status: str | None = None
    """How it ended: as its worker reported, or `lost`."""
    ended_at: datetime | None = None

    @property
    def run(self):
        return self.claim.run

    @property
    def shop(self):
        return (self.run.parameters or {}).get("shop", 0)


@dataclass
class Model:
    jobs: dict = field(default_factory=dict)
    """By id, with the deleted ones."""
    holds: dict = field(default_factory=dict)
    """The end of each hold, if it has one, by its tag. The tag None stands for all jobs."""
    bodies: list = field(default_factory=list)
    requests: dict = field(default_factory=dict)
    rolled_back: set = field(default_factory=set)
    cancelled: set = field(default_factory=set)
    """The runs that someone has cancelled, or whose job was retired or deleted while they were unfinished."""
    runs: dict = field(default_factory=dict)
    """Each row as it was last seen, also after it has been pruned."""
    pruned: set = field(default_factory=set)

    def job(self, name):
        return next((job for job in self.jobs.values() if job.name == name and not job.deleted), None)

    def running(self):
        return [body for body in self.bodies if not body.status]

    def unfinished(self):
        return [run for run in self.runs.values() if run.status in ("queued", "running")]

    def is_held(self, job, now):
        covering = [end for tag, end in self.holds.items() if tag is None or tag in job.fields.get("tags", ())]
        return any(end is None or now < end for end in covering)
