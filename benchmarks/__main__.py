"""`python -m benchmarks [CASE...]`: measures, and writes a table and a plot to build/benchmarks/."""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import django


def arguments():
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("names", metavar="CASE", nargs="*", help="by default, all of them")
    parser.add_argument("--scale", type=float, default=1, help="shrinks the console's and the enqueued runs' cases")
    queues = parser.add_argument_group("for the cases of enqueued runs")
    queues.add_argument("--no-peers", dest="with_peers", action="store_false", help="measure only Steadybeat")
    return vars(parser.parse_args())


def main(names, **options):
    from benchmarks import (
        actions,
        backlogs,
        bodies,
        bursts,
        commands,
        console,
        parts,
        plain_tasks,
        punctuality,
        report,
        soak,
        teams,
        throughput,
        workflows,
    )
    from benchmarks.queues import cases as queues
    from steadybeat.executors.builtin import external
    from steadybeat.executors.loading import register_executors
    from tests.support import executors

    register_executors([actions, bodies, executors, external])
    every_case = [
        bursts.burst,
        throughput.recorded_runs,
        plain_tasks.recorded_plain_tasks,
        *parts.CASES,
        *workflows.CASES,
        backlogs.lock_waiters,
        backlogs.late_backlog,
        backlogs.duties_with_a_backlog,
        punctuality.second_delay_gaps,
        punctuality.million_idle_jobs,
        punctuality.pruning,
        punctuality.killed_beats,
        punctuality.new_jobs,
        punctuality.periodic_task_rows,
        *commands.CASES,
        console.console_pages,
        teams.team_lists,
        actions.actions,
        soak.soak,
    ]
    cases = {case.__name__: case for case in every_case}
    cases |= {case.__name__: partial(case, options["scale"]) for case in (console.console_pages, teams.team_lists)}
    cases |= {case.__name__: partial(case, queues.Options(**options)) for case in queues.CASES}
    if unknown := set(names) - set(cases):
        sys.exit(f"no case {', '.join(unknown)}; choose from {', '.join(cases)}")
    figures = []
    print(report.HEADER)
    for name in names or cases:
        for figure in cases[name]():
            figures.append(figure)
            print(report.row(figure), flush=True)
    folder = Path("build/benchmarks")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.md").write_text("\n".join([report.HEADER, *map(report.row, figures), ""]))
    report.plot(figures, folder / "performance.png")
    return all(figure.is_met for figure in figures)


with tempfile.TemporaryDirectory() as home:
    os.environ.update(STEADYBEAT_HOME=home, DJANGO_SETTINGS_MODULE="steadybeat.config.settings")
    django.setup()
    sys.exit(not main(**arguments()))
