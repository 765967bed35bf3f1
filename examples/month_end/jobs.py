"""The steps of a month-end close. Files in one folder stand in for the bank, the ledger and the reports."""

import csv
import json
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from steadybeat import Executor, RunContext


class Books(BaseModel):
    folder: Path


Run = RunContext[Books]


def file_of(run: Run, name: str) -> Path:
    """The month comes from the workflow's slot and not from the clock, so a backfill of December posts for December."""
    return run.settings.folder / f"{run.scheduled_for:%Y-%m}" / name


class FindBankFile(Executor):
    type = "find-bank-file"
    Settings = Books

    def do_execute(self, run: Run) -> str | None:
        path = file_of(run, "bank.csv")
        return str(path) if path.exists() else None  # None has the step poll again.


class ImportBankFile(Executor):
    type = "import-bank-file"
    Settings = Books

    def do_execute(self, run: Run) -> dict[str, int]:
        file_of(run, "locked").touch()
        with Path(run.outputs["file"]).open() as lines:
            return {tenant: int(cents) for tenant, cents in csv.reader(lines)}


class PostEntries(Executor):
    type = "post-entries"
    Settings = Books

    def do_execute(self, run: Run) -> None:
        run.map(self.post, list(run.outputs["import"]))

    def post(self, run: Run, tenant: str) -> int:
        if file_of(run, f"{tenant}.frozen").exists():
            raise PermissionError(f"the account of {tenant} is frozen")
        cents: int = run.outputs["import"][tenant]
        with file_of(run, "journal.csv").open("a") as journal:
            journal.write(f"{tenant},{cents},{run.idempotency_key}\n")
        return cents

    def reduce(self, run: Run, results: Iterable[Any]) -> dict[str, int]:
        posted = [result.output for result in results if result.status == "succeeded"]
        return {"tenants": len(posted), "cents": sum(posted)}


class PublishReport(Executor):
    type = "publish-report"
    Settings = Books

    def do_execute(self, run: Run) -> dict[str, Any]:
        # If writing the report fails, the next attempt keeps this number.
        number = run.checkpoint("number", lambda: uuid.uuid4().hex[:8])
        report = {"number": number, "approved_by": run.outputs["signoff"]["by"], **run.outputs["post"]}
        file_of(run, "report.json").write_text(json.dumps(report))
        return report


class UnlockMonth(Executor):
    type = "unlock-month"
    Settings = Books

    def do_execute(self, run: Run) -> None:
        file_of(run, "locked").unlink(missing_ok=True)
