"""The end of `pause` and `resume`: every refusal and, for several jobs, the counts."""

from collections.abc import Sequence

from steadybeat.cli.failures import Failure
from steadybeat.cli.terminal import say
from steadybeat.ledger.bulk.jobs import Report
from steadybeat.ledger.models import Job


def conclude(report: Report[Job], names: Sequence[str], *, verb: str, unchanged: str) -> None:
    if len(set(names)) > 1:
        clauses = [f"{verb} {len(report.done):,}"]
        for count, what in ((len(report.unchanged), unchanged), (len(report.refused), "refused")):
            if count:
                clauses.append(f"{count:,} {'was' if count == 1 else 'were'} {what}")
        say("; ".join(clauses))
    if report.refused:
        raise Failure("\n".join(report.refused.values()))
