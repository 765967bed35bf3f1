import signal
from contextlib import ExitStack

import pytest

from tests.support import engine, servers
from tests.support.secured_brokers import Authority, TlsRedis
from tests.support.waiting import wait_for

PASSWORD = "master-pw-1"
SENTINEL_PASSWORD = "sentinel-pw-2"


@pytest.mark.parametrize("failure", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
def test_jobs_go_on_after_a_failover(failure, cluster, tmp_path):
    authority = Authority(tmp_path)
    identity = authority.issue("redis", "IP:127.0.0.1")
    with ExitStack() as stack:

        def start(*lines, password=PASSWORD, **options):
            return stack.enter_context(TlsRedis(authority, identity, *lines, password=password, **options))

        master = start("repl-diskless-sync-delay 0")
        replica = start(f"replicaof 127.0.0.1 {master.port}", f"masterauth {PASSWORD}")
        wait_for(lambda: replica.client().info()["master_link_status"] == "up")
        sentinel = start(
            f"sentinel monitor jobs 127.0.0.1 {master.port} 1",
            f"sentinel auth-pass jobs {PASSWORD}",
            "sentinel down-after-milliseconds jobs 3000",
            "sentinel failover-timeout jobs 5000",
            password=SENTINEL_PASSWORD,
            sentinel=True,
        )
        url = (
            f"sentinel://:{PASSWORD}@127.0.0.1:{servers.free_port()};sentinel://127.0.0.1:{sentinel.port}/3"
            f"?master_name=jobs&sentinel_password={SENTINEL_PASSWORD}&ssl=true"
        )
        cluster.env["STEADYBEAT_BROKER_URL"] = url
        if failure == signal.SIGKILL:
            refusal = cluster.command("worker", check=False).stderr
            assert "certificate verify failed" in refusal
        cluster.env["STEADYBEAT_BROKER_CA_FILE"] = authority.file
        if failure == signal.SIGKILL:
            wrong = {"STEADYBEAT_BROKER_URL": url.replace(SENTINEL_PASSWORD, "wrong-pw-3")}
            refusal = cluster.command("worker", check=False, env=wrong).stderr
            assert "invalid username-password pair" in refusal
            assert "<redis." not in refusal
        beat, worker = cluster.start()
        engine.define("job", "delay 1s")
        cluster.wait_for_runs(count=2, status="succeeded")
        assert list(master.client().info("keyspace")) == ["db3"]

        master.signal_all(failure)
        wait_for(lambda: sentinel.client().sentinel_get_master_addr_by_name("jobs")[1] == replica.port)
        cluster.wait_for_runs(count=len(engine.runs("job")) + 2, status="succeeded")

    assert (beat.poll(), worker.poll()) == (None, None)
    assert {run.status for run in engine.runs("job")} <= {"succeeded", "queued", "running"}
    assert PASSWORD not in cluster.logs()
    assert SENTINEL_PASSWORD not in cluster.logs()
