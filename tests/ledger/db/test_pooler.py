"""Behind PgBouncer, processes share a few connections, so nothing may outlive a transaction."""

from contextlib import closing

from tests.support import databases, engine
from tests.support.cluster import Cluster
from tests.support.own_servers import OwnPgBouncer, OwnPostgres
from tests.support.postgres import connect


def test_jobs_run_behind_a_pooler_and_leave_nothing_in_its_sessions(tmp_path):
    with (
        OwnPostgres() as postgres,
        OwnPgBouncer(postgres, size=2) as pooler,
        closing(Cluster(tmp_path, pooler.url, "redis")) as cluster,
    ):
        databases.migrate(postgres.url)
        for executor in ("noop", "probe"):
            engine.define(executor, "delay 0.1s", executor)
        cluster.start()
        for name in ("noop", "probe"):
            cluster.wait_for_runs(name, 10, status="succeeded")

        assert "Traceback" not in cluster.logs()
        with connect(pooler.url) as session:
            left = "SELECT current_setting('enable_seqscan'), (SELECT count(*) FROM pg_prepared_statements)"
            assert session.execute(left).fetchone() == ("on", 0)
