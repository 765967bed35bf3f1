"""Real servers, driven by curl."""

import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from steadybeat.alerts.models import Alert
from steadybeat.ledger import queries
from steadybeat.ledger.outside import keys
from tests.support import engine, outside, servers
from tests.support.receivers import SentryReceiver
from tests.support.up import wait_for_line
from tests.support.waiting import wait_for

HOST = "tests.projects.pinged_host"


def curl(url, *options, body=None):
    """The status and the body of the answer."""
    command = ["curl", "-sS", "--noproxy", "*", "-w", "%{http_code}", *options, url]
    output = subprocess.run(command, input=body, capture_output=True, check=True, timeout=60).stdout.decode()
    return int(output[-3:]), output[:-3]


@pytest.mark.stacks("embedded", "redis")
def test_a_script_reports_to_the_console_and_silence_is_noticed_without_a_worker(cluster):
    port = servers.free_port()
    cluster.env["STEADYBEAT_CONSOLE_URL"] = f"http://127.0.0.1:{port}/ops"
    web = cluster.spawn("-m", "steadybeat", "web", f"--port={port}", "--workers=2")
    outside.define("manual")
    url = cluster.command("ping-url", "job").stdout.strip()
    outside.define("every 2s", "silent", grace="1s")
    cluster.start_beat()
    wait_for_line(web, "The console is ready")

    assert curl(f"{url}/start") == (200, "OK")
    assert curl(f"{url}/log", "--data-raw", "half way") == (200, "OK")
    assert curl(f"{url}/3", "-H", "Transfer-Encoding: chunked", "--data-binary", "@-", body=b"no room") == (200, "OK")
    [run] = engine.runs()
    assert (run.reason, [line.text for line in queries.log_of(run)]) == (
        "exit code 3: no room",
        ["half way", "no room"],
    )
    assert curl(url, "-I")[0] == 200
    assert curl(url, "--data-binary", "@-", body=bytes(range(256)) * 20_000) == (200, "OK")
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(curl, [f"{url}/0?rid={uuid.uuid4()}"] * 8)) == {(200, "OK")}
    cluster.command("exec", url, "--", "echo", "wrapped")
    assert engine.statuses() == ["failed"] + ["succeeded"] * 4
    assert [line.text for line in queries.log_of(engine.runs()[-1])] == ["wrapped"]

    assert cluster.wait_for_runs("silent", status="missed")[0].cause == "no-report"
    assert Alert.objects.filter(subject="silent", rule="overdue").exists()
    assert not [run for run in engine.runs("silent") if run.sends]
    assert url.rpartition("/")[2] not in cluster.logs()


def test_a_host_keeps_the_key_out_of_its_logs_and_sentry(cluster, db, tmp_path):
    outside.define("manual")
    key = keys.create("job", actor="test")
    port = servers.free_port()
    url = f"http://127.0.0.1:{port}/ops/ping/{key}"
    with SentryReceiver() as sentry:
        env = {"DJANGO_SETTINGS_MODULE": HOST, "HOST_DSN": sentry.dsn, "HOST_DATABASE": db.removeprefix("sqlite://")}
        env["HOME"] = str(tmp_path)  # For gunicorn's control socket.
        options = [f"--bind=127.0.0.1:{port}", "--access-logfile=-", f"{HOST}:application()"]
        server = cluster.spawn("-m", "gunicorn", *options, env=env)
        wait_for_line(server, "Booting worker")
        assert [curl(url + ending)[0] for ending in ("?early", "", "/256", "/end")] == [500, 200, 400, 404]
        status, page = curl(f"{url}?late", "--data-raw", f"trace={url}")
        assert (status, key in page) == (500, False)
        wait_for(lambda: "after the view" in sentry.everything and sentry.everything.count("http.server") >= 5)
        wait_for_line(server, r'"POST /ops/ping/\*+\?late')
        assert "/ping/********" in sentry.everything
        assert key not in sentry.everything
    assert "Bad Request: /ops/ping/********/256" in cluster.logs()
    assert key not in cluster.logs()
