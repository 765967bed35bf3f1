import signal
from contextlib import ExitStack, suppress

import requests

from tests.support import databases, servers
from tests.support.cluster import Cluster
from tests.support.own_servers import OwnPostgres, OwnRedis
from tests.support.waiting import wait_for


def test_a_stall_asks_for_a_restart_and_an_outage_does_not(tmp_path):
    ports = {role: servers.free_port() for role in ("beat", "worker")}

    def answers(path):
        with suppress(requests.ConnectionError):
            return {requests.get(f"http://127.0.0.1:{port}{path}", timeout=30).status_code for port in ports.values()}

    def stays_alive_until(condition):
        def check():
            assert answers("/healthz") == {200}, cluster.logs()
            return condition()

        wait_for(check, interval=0.2)
        check()

    with ExitStack() as cleanup:
        postgres, broker = cleanup.enter_context(OwnPostgres()), cleanup.enter_context(OwnRedis())
        databases.migrate(postgres.url)
        cleanup.callback((cluster := Cluster(tmp_path, postgres.url)).close)
        cluster.env |= {
            "STEADYBEAT_BROKER_URL": broker.url,
            "STEADYBEAT_LEASE_SECONDS": "3",
            "STEADYBEAT_MODULES": "tests.deployment.stalling",
        }
        cluster.start_beat(env={"STEADYBEAT_PROBE_PORT": str(ports["beat"])}, wait=False)
        cluster.start_worker(env={"STEADYBEAT_PROBE_PORT": str(ports["worker"])}, concurrency=1, wait=False)
        wait_for(lambda: answers("/readyz") == answers("/healthz") == {200}, timeout=120)

        (tmp_path / "stall").touch()
        wait_for(lambda: answers("/healthz") == {503})
        (tmp_path / "stall").unlink()
        wait_for(lambda: answers("/readyz") == answers("/healthz") == {200})

        # Frozen, it holds the loops up just as the stall did.
        postgres.signal_all(signal.SIGSTOP)
        stays_alive_until(lambda: answers("/readyz") == {503})
        postgres.signal_all(signal.SIGCONT)
        wait_for(lambda: answers("/readyz") == answers("/healthz") == {200})

        broker.kill()
        postgres.stop()
        stays_alive_until(lambda: answers("/readyz") == {503})
        postgres.start()
        wait_for(lambda: answers("/readyz") == answers("/healthz") == {200})
