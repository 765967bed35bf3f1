"""The `manage` executor, and the levels at which management commands' output is logged."""

from logging import INFO, WARNING

import pytest
from django.core import checks, management

from steadybeat.alerts.models import Alert
from steadybeat.cli.checks import jobs as job_checks
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.loading import register_executors
from steadybeat.ledger import operations, queries
from steadybeat.ledger.models import Origin
from steadybeat.tasks.manage.executor import Manage
from steadybeat.testing import run_executor
from tests.projects.managed.jobs import Calling
from tests.support import engine
from tests.support.waiting import AMPLE_SECONDS, wait_for

LOG = [(INFO, "tidying 1 days"), (WARNING, "careful"), (INFO, "printed"), (INFO, "done")]


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    register_executors([Manage, Calling])
    monkeypatch.setitem(management.get_commands(), "tidy", "tests.projects.managed")


def define(name="job", command="tidy", args=("well",), origin=Origin.FILE, **policy):
    engine.define(name, executor="manage", origin=origin, settings={"command": command, "args": list(args)}, **policy)


def log_of(run):
    return [(line.level, line.text) for line in queries.log_of(run)]


@pytest.mark.parametrize(
    ("args", "code", "reason"),
    [
        (["well", "--days", 30], 0, ""),
        (["exit", "--days=0"], 0, ""),
        (["--help"], 0, ""),
        (["exit", "--days=3"], 3, "exit code 3"),
        (["refuse"], 4, "exit code 4: nothing to tidy"),
        (["ask"], 1, "exit code 1: it asked for input, which a job cannot give; try its option --noinput"),
        (["password"], 1, "exit code 1: it asked for input, which a job cannot give; try its option --noinput"),
        (["crash"], None, "EOFError: half a file"),
    ],
)
def test_the_outcome_follows_the_commands_end(args, code, reason):
    result = run_executor(Manage, {"command": "tidy", "args": [*args, "--skip-checks"]})
    assert (result.status, result.reason) == ("failed" if reason else "succeeded", reason)
    assert result.output == (None if code is None else {"exit_code": code})


def test_system_checks_run_first(monkeypatch):
    monkeypatch.setattr(checks, "run_checks", lambda **_: [checks.Error("a field is broken")])
    assert "a field is broken" in run_executor(Manage, {"command": "tidy", "args": ["well"]}).reason


@pytest.mark.parametrize(
    ("command", "args", "error"),
    [
        ("tidi", [], 'no management command "tidi"; did you mean "tidy"'),
        ("tidy well", [], "each argument as an item of args"),
        ("tidy", [], "tidy: the following arguments are required: how"),
        ("tidy", ["well", "--days", "many"], "invalid int value: 'many'"),
        ("tidy", ["well", "--weeks"], "unrecognized arguments: --weeks"),
        ("tidy", ["well", "--settings=other"], "--settings cannot be given"),
    ],
)
def test_a_wrong_command_line_is_refused_when_the_job_is_saved(db, command, args, error):
    with pytest.raises(InvalidJobError, match=error):
        define(command=command, args=args)


def test_saving_opens_no_file_and_accepts_a_secret(db, tmp_path):
    (report := tmp_path / "report").write_text("kept")
    define(args=["well", "--to", str(report)])
    define(args=["well", "--days", "${secret:DAYS}"])
    assert report.read_text() == "kept"


def test_it_counts_as_running_code(db):
    with pytest.raises(Exception, match="STEADYBEAT_ALLOW_CONSOLE_COMMANDS"):
        define(origin=Origin.CONSOLE)


def test_check_finds_a_command_that_has_gone(db, monkeypatch):
    define()
    step = {"executor": "manage", "settings": {"command": "tidy", "args": ["well"]}}
    engine.define("flow", executor=None, origin=Origin.FILE, steps={"first": step})
    monkeypatch.delitem(management.get_commands(), "tidy")
    found = [text for _, text in job_checks.definitions() if 'no management command "tidy"' in text]
    assert [text.partition(":")[0] for text in found] == ['job "job"', 'step "flow/first"']


def test_on_a_worker_that_redirects_its_streams(cluster):
    cluster.env["DJANGO_SETTINGS_MODULE"] = "tests.projects.managed.settings"
    cluster.start_beat(app="tests.projects.stock_host", wait=False)
    cluster.start_worker(app="tests.projects.stock_host", concurrency=3, wait=False)
    define("slow", args=["well", "--gate=never", "--skip-checks"], timeout=AMPLE_SECONDS)
    define("cancelled", args=["well", "--gate=never", "--skip-checks"], cancel_grace=0)
    define("managed", alerts={"on_output": True})
    engine.define("executor", executor="calling")
    engine.define("plain", executor="celery:managed.tidy")
    names = ("slow", "cancelled", "managed", "executor", "plain")
    slow, cancelled, *others = (operations.run_now(name, actor="test") for name in names)

    wait_for(lambda: log_of(cancelled) == LOG[:3])
    operations.cancel(cancelled.id, actor="test")

    assert [cluster.wait_for_end(run).status for run in others] == ["succeeded"] * 3
    assert [log_of(run) for run in others] == [LOG] * 3
    assert Alert.objects.get(rule="output").printed.splitlines() == [text for _, text in LOG]
    assert cluster.wait_for_end(cancelled).status == "cancelled"
    assert cluster.wait_for_end(slow).cause == "timeout"
