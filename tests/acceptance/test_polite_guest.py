import json
import re

from tests.support.cluster import Cluster
from tests.support.waiting import wait_for

HOST = "tests.projects.bare_host"
PLACES = ("beat", "worker", "task")


def test_host_with_only_auth_and_contenttypes_runs_and_keeps_its_settings(db, tmp_path):
    host = Cluster(tmp_path, db, "redis")
    host.env |= {"DJANGO_SETTINGS_MODULE": HOST, "STEADYBEAT_MODULES": ""}

    def configuration(guests, scheduler):
        env = {"GUESTS": guests}
        worker = host.start_worker(app=HOST, concurrency=1, env=env, wait=False)
        beat = host.start_beat("--scheduler", scheduler, app=HOST, env=env, wait=False)
        paths = [tmp_path / f"{place}-{len(guests.split())}.json" for place in PLACES]
        wait_for(lambda: all(path.exists() for path in paths))
        host.kill(beat), host.kill(worker)
        return [json.loads(re.sub(r"0x[0-9a-f]+", "", path.read_text())) for path in paths]

    try:
        assert host.spawn("-m", "django", "migrate", env={"GUESTS": "steadybeat"}).wait() == 0
        with_app = configuration("steadybeat", "steadybeat")
        # A recorded task's log lines are copied to its run, in addition to wherever they went before.
        with_app[PLACES.index("task")]["logging"][""][2].remove(["_RunLogHandler", 0, 0])
        assert with_app == configuration("", "celery.beat:Scheduler")
    finally:
        host.close()
        print(host.logs()[-20_000:])
