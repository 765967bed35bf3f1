from steadybeat.executors.outcome import Status
from steadybeat.ledger.models.base import Row
from steadybeat.ledger.models.job import Change, Job, Origin, Tally
from steadybeat.ledger.models.node import Marker, Node, Role
from steadybeat.ledger.models.run import Lock, LogLine, Part, PartSweep, Run, RunRequest, Stage, Trigger, Work

__all__ = [
    "Change",
    "Job",
    "Lock",
    "LogLine",
    "Marker",
    "Node",
    "Origin",
    "Part",
    "PartSweep",
    "Role",
    "Row",
    "Run",
    "RunRequest",
    "Stage",
    "Status",
    "Tally",
    "Trigger",
    "Work",
]
