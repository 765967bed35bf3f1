"""A queue that is shared with a worker without Steadybeat."""

import pytest
from celery import Celery

from steadybeat.alerts.models import Incident
from steadybeat.ledger import nodes
from steadybeat.tasks.broker import other_workers, shared_queues
from tests.support import engine
from tests.support.own_servers import OwnRedis
from tests.support.waiting import wait_for

STOCK = """
import os
from celery import Celery

app = Celery("shop", broker=os.environ["STEADYBEAT_BROKER_URL"])
app.conf.update(task_default_queue=os.environ["STEADYBEAT_QUEUE"], beat_scheduler="steadybeat")
app.conf.task_default_rate_limit = "100/s"

@app.task(name="shop.bill")
def bill():
    open(os.path.join(os.environ["TEST_FOLDER"], "bills"), "a").write("billed")
"""
HOST = """
import os
from environ import Env

os.environ["DJANGO_SETTINGS_MODULE"] = __name__
SECRET_KEY = "test"
DATABASES = {"default": Env.db_url_config(os.environ["STEADYBEAT_DATABASE_URL"])}
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "steadybeat"]
TIME_ZONE = "UTC"

from stock import app
"""


@pytest.mark.stacks("redis")
def test_a_task_that_it_takes_is_not_retried_as_lost_and_the_queue_has_an_incident_until_it_goes(cluster):
    (cluster.folder / "stock.py").write_text(STOCK)
    (cluster.folder / "host.py").write_text(HOST)
    with OwnRedis() as server, Celery(broker=server.url, set_as_current=False, fixups=[]) as app:
        cluster.env["STEADYBEAT_BROKER_URL"] = server.url
        stock = cluster.start_worker(concurrency=1, app="stock", env={"DJANGO_SETTINGS_MODULE": ""}, wait=False)
        own = cluster.start_worker("-Q", f"{cluster.queue},ours", concurrency=1, app="host")
        cluster.start_beat(app="host")
        wait_for(lambda: len(app.control.ping()) == 2)
        assert wait_for(lambda: other_workers.served_queues(app)) == {cluster.queue}
        own.terminate()
        own.wait()

        engine.define(executor="celery:shop.bill", retry={"attempts": 2, "delay": 0})
        run = cluster.wait_for_end(engine.run_now())
        assert (run.status, run.retried, (cluster.folder / "bills").read_text()) == ("sent", False, "billed")
        assert "also serves" in run.reason

        incident = Incident.objects.get(subject__startswith="shared-queue")
        assert incident.subject == f"shared-queue:{cluster.queue}"
        stock.terminate()
        wait_for(Incident.objects.filter(pk=incident.pk).exclude(healthy_since=None).exists)


def test_only_an_undeclared_queue_has_an_incident_and_only_while_both_kinds_serve_it(db, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_OUTSIDE_QUEUES", "declared")
    monkeypatch.setattr(shared_queues, "is_standalone", lambda: False)
    monkeypatch.setattr(nodes, "known_queues", lambda: {"declared", "shared", "ours"})
    monkeypatch.setattr(other_workers, "served_queues", lambda app: {"declared", "shared", "theirs"})
    assert shared_queues.SharedQueues(None).find() == {"declared", "shared", "theirs"}
    assert [incident.subject for incident in Incident.objects.all()] == ["shared-queue:shared"]

    monkeypatch.setattr(nodes, "known_queues", lambda: {"ours"})
    shared_queues.SharedQueues(None).check_open_incidents()
    assert Incident.objects.get().recover_at
