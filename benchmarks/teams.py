"""The lists of the console and the API, with 100,000 jobs in 1,000 teams, for those who see few, many or all."""

import statistics
import time

from benchmarks.bulk_data import RUNS, catch_up_on_history, copy_rows, id_at
from benchmarks.console import JOBS, LIMIT_MS, median_milliseconds, session_of, start_web
from benchmarks.report import Figure
from benchmarks.rig import execute, rig
from steadybeat.access import accounts, tokens
from steadybeat.access.roles import Role
from steadybeat.alerts.models import Alert, Delivery, Incident
from steadybeat.ledger import operations
from steadybeat.ledger.models import Change, Job, Run, Status
from tests.support import engine
from tests.support.commands import steadybeat

TEAMS = 1_000
BUSY = "team-0"
"""It has a tenth of the jobs, and over a third of the history."""
QUIET = "team-1"
"""Its jobs ran long ago, so the newest rows of every table are other teams'."""
SLOWEST_SHOWN = 3


def team_lists(scale=1):
    with rig() as cluster:
        teams = _fill(scale)
        readers = _readers(teams)
        address = start_web(cluster)
        times = {
            reader: {
                path: median_milliseconds(f"{address}/{path}", headers)
                for path in _paths(team)
                if "Cookie" in headers or path.startswith("api/")
            }
            for reader, (team, headers) in readers.items()
        }
        command = statistics.median(_command_milliseconds("jobs", "--team", QUIET) for _ in range(5))
    for reader, of_path in times.items():
        yield Figure(f"Teams, {reader}: median of {len(of_path)} addresses", statistics.median(of_path.values()), "ms")
        for rank, path in enumerate(sorted(of_path, key=of_path.get, reverse=True)):
            if rank < SLOWEST_SHOWN or of_path[path] > LIMIT_MS:
                yield Figure(f"Teams, {reader}: `/{path}`", of_path[path], "ms", at_most=LIMIT_MS)
    yield Figure("Teams: `steadybeat jobs --team`, once Python has started", command, "ms", at_most=LIMIT_MS)


def _readers(teams):
    """For each, a team to filter by and the headers of its requests."""

    def member(name, role, of_teams):
        user = accounts.create_user(name, "only for measuring", role)
        for team in of_teams:
            accounts.set_role(name, Role.OPERATOR, team=team, actor="benchmark")
        return session_of(user)

    names = [Job.objects.filter(team=team).values_list("name", flat=True)[0] for team in teams[:10]]
    secret = tokens.create("ci", Role.OPERATOR, jobs=names, actor="benchmark")
    many = teams[1:101]
    return {
        "a quiet team": (QUIET, member("quiet", None, [QUIET])),
        "the busiest team": (BUSY, member("busy", None, [BUSY])),
        f"{len(many)} teams": (QUIET, member("many", None, many)),
        f"a token of {len(names)} jobs": (QUIET, {"Authorization": f"Bearer {secret}"}),
        "a global viewer": (BUSY, member("global", Role.VIEWER, [])),
    }


def _paths(team):
    labels = [f"team={team}", f"team={QUIET}", "tag=nightly", "tag=rare", "tag=unused"]
    statuses = [f"status={status}" for status in ("succeeded", "failed", "lost", "running", "queued")]
    states = [f"state={state}" for state in ("failing", "running", "paused", "retired")]
    lists = {
        **dict.fromkeys(("", "workers/", "executors/", "approvals/", "alerts/", "activity/", "teams/"), ()),
        "jobs/": [*labels, *states, "q=job-7", "q=nothing", "after=job-f", "executor=probe"],
        "runs/": [*labels, *statuses, f"team={team}&status=lost", "status=failed,lost&since=7d"],
        **dict.fromkeys(("upcoming/", "holds/"), ()),
        "incidents/": [*labels, "state=open"],
        **{f"api/v1/{name}": () for name in ("overview", "executors", "mutes", "alerts", "changes", "teams")},
        "api/v1/jobs": [*labels, *states, "search=nothing", "last_status=lost"],
        "api/v1/runs": [*labels, *statuses],
        "api/v1/incidents": [*labels, "open=true"],
    }
    return list(dict.fromkeys(path + (query and f"?{query}") for path, each in lists.items() for query in ("", *each)))


def _fill(scale):
    """Returns the teams. Jobs are stored in random order of name, and no team's are stored together."""
    jobs, runs, changes, incidents = (max(round(size * scale), 1000) for size in (JOBS, RUNS, 2 * JOBS, JOBS / 2))
    teams = jobs * TEAMS // JOBS
    first = engine.define("first", "0 0 1 1 *", keep_runs="all")
    engine.execute(operations.run_now("first", actor="benchmark"), Status.FAILED)
    copy_rows(
        Job,
        jobs,
        name="'job-' || md5(n::text)",
        team=f"'team-' || CASE WHEN mod(n, 10) = 0 THEN 0 ELSE 1 + mod(n / 10, {teams - 1}) END",
        tags="""CASE WHEN mod(n, 997) = 0 THEN '["nightly", "rare"]' WHEN mod(n, 3) = 0 THEN '["nightly"]' END""",
        schedule="mod(n, 60) || ' ' || mod(n, 24) || ' * * *'",
        next_run_at="now() + (3600 + n) * interval '1 second'",
        failure_streak="(mod(n, 499) = 0)::int",
        paused="mod(n, 307) = 0",
    )

    def history(count):
        """The job, the time and the id of the n-th of so many rows, which span the last twelve days."""
        nth_job = f"mod(n::bigint * 7919, {jobs})"
        is_quiet = f"mod({nth_job} / 10, {teams - 1}) = 0"
        offset = (
            f"CASE WHEN n <= {count // 1000} THEN 1 + mod(n, 9)"
            f" WHEN mod(n, 3) = 0 THEN 10 + 10 * mod(n / 3, 50)"
            f" WHEN {is_quiet} THEN 10 ELSE {nth_job} END"
        )
        instant = f"(now() - interval '1 minute' - ({count} - n) * interval '12 days' / {count})"
        return f"{first.pk} + {offset}", instant, id_at(instant)

    job, instant, row_id = history(runs)
    status = "CASE WHEN mod(n, 20011) = 0 THEN 'lost' WHEN mod(n, 53) = 0 THEN 'failed' ELSE 'succeeded' END"
    times = dict.fromkeys(("scheduled_for", "created_at", "ready_at", "started_at", "finished_at", "due_at"), instant)
    copy_rows(Run, runs, job_id=job, status=status, **dict.fromkeys(("id", "task_id", "series"), row_id), **times)
    execute("UPDATE steadybeat_run SET status = 'running', stage = 'running' WHERE due_at > now() - interval '260s'")

    job, instant, _ = history(changes)
    of_job = {
        column: f"(SELECT j.{source} FROM steadybeat_job j WHERE j.id = {job})"
        for column, source in (("team", "team"), ("job_name", "name"))
    }
    copy_rows(Change, changes, job_id=job, at=instant, **of_job)

    job, instant, row_id = history(incidents)
    closed_at = f"CASE WHEN mod(n, 499) > 0 THEN {instant} END"
    copy_rows(Incident, incidents, id=row_id, open_key="NULL", job_id=job, opened_at=instant, closed_at=closed_at)
    job, instant, row_id = history(2 * incidents)
    copy_rows(Alert, 2 * incidents, job_id=job, incident_id=row_id, created_at=instant)
    alert = Alert.objects.earliest("id")
    Delivery(alert=alert, channel="ops", state="sent", created_at=alert.created_at).save()
    copy_rows(Delivery, 2 * incidents, alert_id="alert_id + n")
    catch_up_on_history()
    return [f"team-{number}" for number in range(teams)]


def _command_milliseconds(*arguments):
    started = time.perf_counter()
    steadybeat(*arguments)
    return 1000 * (time.perf_counter() - started)
