"""`python -m benchmarks [CASE...]`: measures, and writes a table and a plot to build/benchmarks/."""

import os
import sys
import tempfile
from pathlib import Path

import django


def main(names):
    from benchmarks import backlogs, bodies, bursts, console, punctuality, report, soak, throughput
    from steadybeat.executors.loading import register_executors
    from tests.support import executors

    register_executors([bodies, executors])
    every_case = [
        bursts.burst,
        throughput.recorded_runs,
        throughput.mapped_runs,
        backlogs.lock_waiters,
        backlogs.late_backlog,
        backlogs.duties_with_a_backlog,
        punctuality.second_delay_gaps,
        punctuality.million_idle_jobs,
        punctuality.pruning,
        punctuality.killed_beats,
        punctuality.new_jobs,
        punctuality.periodic_task_rows,
        console.console_pages,
        soak.soak,
    ]
    cases = {case.__name__: case for case in every_case}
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
    sys.exit(not main(sys.argv[1:]))
