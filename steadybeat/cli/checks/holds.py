"""Tells of the holds in force, since they explain why nothing starts."""

from collections.abc import Iterator

from steadybeat.cli.checks import Finding
from steadybeat.cli.holds import report
from steadybeat.ledger.holds import finding


def findings() -> Iterator[Finding]:
    for hold in finding.in_force():
        yield Finding("warning", report.described(hold))
