"""`steadybeat exec` as a process, against a local stand-in for the server."""

import os
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from steadybeat.cli.wrapping import reports
from tests.support import servers
from tests.support.cluster import ROOT
from tests.support.receivers import HttpReceiver
from tests.support.waiting import wait_for

KEY = "k3y-of-the-job"
EXEC = [sys.executable, "-m", "steadybeat", "exec"]


@pytest.fixture
def server():
    with HttpReceiver() as receiver:
        receiver.address = f"http://127.0.0.1:{receiver.port}/ping/{KEY}"
        yield receiver


@pytest.fixture
def start(tmp_path):
    def start(*arguments, env=None, program=EXEC, **streams):
        env = {"PATH": os.defpath, "PYTHONPATH": str(ROOT), "HOME": "/nonexistent", **(env or {})}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        return subprocess.Popen([*program, *arguments], env=env, cwd=tmp_path, start_new_session=True, **streams)

    return start


def actions(server):
    return [urlsplit(request.path).path.removeprefix(f"/ping/{KEY}/") for request in server.requests]


def report(url, seconds=30):
    sender = reports.Reports(url, seconds)
    sender.start()
    return sender.finish(0, b"")


def test_streams_and_status_pass_through_and_are_reported(server, start, tmp_path):
    data = b"\xff\0\r\n" + bytes(range(256)) * 1000
    process = start(f"{server.address}/", "--", "sh", "-c", "echo ready >&2; cat; exit 3", "--help", "--")

    assert process.stderr.readline() == b"ready\n"
    wait_for(lambda: actions(server) == ["start"])

    assert (*process.communicate(data), process.returncode) == (data, b"", 3)
    assert actions(server) == ["start", "3"]
    assert server.requests[1].body == data[-100_000:]
    assert len({urlsplit(request.path).query for request in server.requests}) == 1
    assert not list(tmp_path.iterdir())


def test_the_address_may_be_a_variable_and_neither_django_nor_celery_is_loaded(server, start):
    program = [sys.executable, "-X", "importtime", *EXEC[1:]]
    process = start("--", "env", env={"STEADYBEAT_PING_URL": server.address}, program=program)
    variables, imports = process.communicate()

    assert actions(server) == ["start", "0"]
    assert sorted(line.split(b"=")[0] for line in variables.splitlines()) == [b"HOME", b"PATH", b"PYTHONPATH"]
    assert not {b"django", b"celery"} & set(imports.split())


@pytest.mark.parametrize(("mode", "status"), [(None, 127), (0o644, 126), (0o755, 5)])
def test_a_command_starts_or_fails_as_in_a_shell(server, start, tmp_path, mode, status):
    if mode:
        (tmp_path / "script").write_text("echo ./script; exit 5")
        (tmp_path / "script").chmod(mode)
    process = start(server.address, "--", "./script")
    printed = b"".join(process.communicate())

    assert (process.returncode, actions(server)[-1]) == (status, str(status))
    assert b"./script" in printed
    assert server.requests[-1].body == printed


def test_a_signal_is_forwarded(server, start):
    with start(server.address, "--", "sh", "-c", "echo ready; exec cat") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert (process.wait(), actions(server)[-1]) == (143, "143")


def test_a_closed_pipe_reaches_the_command_and_not_the_wrapper(server, start):
    with start(server.address, "--", "yes") as process:
        process.stdout.close()
        assert (process.wait(), actions(server)[-1]) == (141, "141")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_that_cannot_be_written_is_a_failure(server, start):
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        process = start(server.address, "--", "echo", "dump", stdout=full)
    assert b"No space left" in process.communicate()[1]
    assert (process.returncode, actions(server)[-1]) == (1, "1")


def test_a_daemon_is_not_waited_for_and_can_go_on_printing(server, start, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    process = start(server.address, "--", "sh", "-c", "(cat gate && touch lived) & echo started")

    assert (*process.communicate(), process.returncode) == (b"started\n", b"", 0)
    gate.write_text("late")
    wait_for((tmp_path / "lived").exists)


def test_the_command_runs_while_the_server_hangs(server, start):
    server.is_answering.clear()
    process = start("--report-within", "1", server.address, "--", "sh", "-c", "echo done; exit 4")

    assert process.communicate() == (
        b"done\n",
        b"steadybeat: this run was not reported: the server did not answer in time\n",
    )
    assert process.returncode == 4


def test_the_command_runs_without_an_address(start):
    process = start("", "--", "echo", "done")
    assert process.communicate() == (b"done\n", b"steadybeat: this run was not reported: the URL is empty\n")
    assert process.returncode == 0


def test_a_missing_separator_is_refused_without_showing_the_key(server, start):
    process = start(server.address, "echo", "done")
    assert KEY.encode() not in process.communicate()[1]
    assert (process.returncode, server.requests) == (2, [])


@pytest.mark.parametrize(("status", "tries"), [(503, 4), (429, 4), (404, 1), (302, 1)])
def test_only_what_may_pass_is_retried(server, monkeypatch, status, tries):
    monkeypatch.setattr(reports, "RETRY_PAUSES", (0, 0, 0))
    server.status = status
    assert f"HTTP {status}" in report(server.address)
    assert sum("/0?rid=" in request.path for request in server.refused) == tries


@pytest.mark.parametrize(
    "url", ["KEY", "file:///KEY", "http://[KEY", "http://127.0.0.1:KEY/", "http://HERE/a KEY", "http://HERE/\xe9KEY"]
)
def test_a_malformed_address_is_named_but_not_shown(server, url):
    problem = report(url.replace("KEY", KEY).replace("HERE", f"127.0.0.1:{server.port}"))
    assert "malformed" in problem
    assert KEY not in problem


def test_an_unreachable_server_is_named(monkeypatch):
    monkeypatch.setattr(reports, "RETRY_PAUSES", (0,))
    assert report(f"http://127.0.0.1:{servers.free_port()}/ping/{KEY}") == "cannot reach the server: Connection refused"
