from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

import click

from steadybeat.cli import project
from steadybeat.cli.terminal import json_option, local_time, print_json_list, print_table, say

if TYPE_CHECKING:
    from steadybeat.ledger.models import Job, Run

_RESULTS_SHOWN = 10
_PAGE = 100  # A run may hold hundreds of kilobytes.


@click.command()
@click.argument("name", metavar="JOB")
@click.option("--limit", "-n", type=click.IntRange(1, 10**9), metavar="N", help="Show the N newest runs of any status.")
@json_option
def command(name: str, limit: int | None, as_json: bool) -> None:
    """Show a job's last ten results, newest first.

    Runs that are under way, and slots that were skipped or missed since, show among them.
    """
    project.open_ledger()
    from steadybeat.cli.paging import in_pages
    from steadybeat.ledger import queries, shapes

    job = queries.get_job(name)
    runs = islice(in_pages(queries.runs_of(job), "-id", size=min(limit, _PAGE)), limit) if limit else _recent(job)
    if as_json:
        print_json_list(shapes.run_data(run, job) for run in runs)
    else:
        _print(job, runs)


def _recent(job: "Job") -> list["Run"]:
    from steadybeat.ledger import queries

    # Read the newest first, so that a run that ends between the two queries appears in at least one.
    newest = list(queries.runs_of(job)[:_RESULTS_SHOWN])
    results = queries.latest_results(job, _RESULTS_SHOWN)
    return sorted({run.id: run for run in newest + results}.values(), key=lambda run: run.id, reverse=True)


def _print(job: "Job", runs: Iterable["Run"]) -> None:
    from steadybeat.cli.run_report import remarks, took
    from steadybeat.ledger.db import database
    from steadybeat.ledger.workload import workload_of
    from steadybeat.tasks.bridge.states import States

    now = database.now()
    next_run = f"next run {local_time(job.next_run_at, job.zone)}" if job.next_run_at else States().in_words(job)
    say(f"{job.name}: {job.schedule}, {next_run}" + (f" ({job.problem})" if job.problem else ""))
    for days_ago, day in enumerate(("today", "yesterday")):
        counts = job.tally(now, days_ago=days_ago)._asdict()
        say(f"{day:<11}" + ", ".join(f"{count:,} {word}" for word, count in counts.items()))
    if unfinished := workload_of(job, now).in_words():
        say(f"{'now':<11}{unfinished}")
    say("")
    rows = (
        [
            str(run.id),
            run.status,
            local_time(run.shown_time, job.zone),
            took(run, now) or "-",
            "; ".join(remarks(run, job.zone)),
        ]
        for run in runs
    )
    if not print_table(("run", "status", "for", "took"), rows):
        say("No run is kept." if job.last_status else "No runs yet.")
