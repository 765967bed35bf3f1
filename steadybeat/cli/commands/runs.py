from collections.abc import Iterable, Iterator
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

    Runs that are under way, and slots that were skipped or missed since, show among them. For a workflow, the steps of
    its newest run follow.
    """
    project.open_ledger()
    from steadybeat.cli.paging import in_pages
    from steadybeat.ledger import queries, shapes

    job = queries.get_job(name)
    runs = islice(in_pages(queries.runs_of(job), "-id", size=min(limit, _PAGE)), limit) if limit else iter(_recent(job))
    pages = iter(lambda: list(islice(runs, _PAGE)), [])
    if as_json:
        print_json_list(data for page in pages for data in shapes.runs_data(page, job))
    else:
        _print(job, pages)


def _recent(job: "Job") -> list["Run"]:
    from steadybeat.ledger import queries

    # Read the newest first, so that a run that ends between the two queries appears in at least one.
    newest = list(queries.runs_of(job)[:_RESULTS_SHOWN])
    results = queries.latest_results(job, _RESULTS_SHOWN)
    return sorted({run.id: run for run in newest + results}.values(), key=lambda run: run.id, reverse=True)


def _print(job: "Job", pages: Iterable[list["Run"]]) -> None:
    from steadybeat.cli.run_report import print_steps, remarks, step_counts, took
    from steadybeat.ledger.db import database
    from steadybeat.ledger.workflows import graph
    from steadybeat.ledger.workload import workload_of
    from steadybeat.tasks.bridge.states import States

    now = database.now()
    slot = None if job.on_hold else job.next_run_at
    next_run = f"next run {local_time(slot, job.zone)}" if slot else States().in_words(job)
    say(f"{job.name}: {job.schedule}, {next_run}" + (f" ({job.problem})" if job.problem else ""))
    for days_ago, day in enumerate(("today", "yesterday")):
        counts = job.tally(now, days_ago=days_ago)._asdict()
        say(f"{day:<11}" + ", ".join(f"{count:,} {word}" for word, count in counts.items()))
    if unfinished := workload_of(job, now).in_words():
        say(f"{'now':<11}{unfinished}")
    say("")
    with_steps: list[tuple[Run, list[graph.Outline]]] = []

    def rows() -> Iterator[list[str]]:
        for page in pages:
            outlines = graph.outlines(page)
            for run in page:
                if (steps := outlines.get(run.id, [])) and not with_steps:
                    with_steps.append((run, steps))
                notes = "; ".join(filter(None, [*remarks(run, job.zone), step_counts(steps)]))
                yield [str(run.id), run.status, local_time(run.shown_time, job.zone), took(run, now) or "-", notes]

    if not print_table(("run", "status", "for", "took"), rows()):
        say("No run is kept." if job.last_status else "No runs yet.")
    for run, steps in with_steps:
        say(f"\nThe steps of run {run.id}:")
        print_steps(steps, now)
