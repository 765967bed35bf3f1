"""`save_job` and `delete_job` from a script, with a real beat and worker."""

import json
import subprocess
import sys

import pytest

from tests.support.engine import job

HOST = "tests.hosts.connected_host"
SCRIPT = """
import steadybeat
from tests.support.executors import Probe

print(steadybeat.delete_job("tenant:1"))
from django.db import transaction

with transaction.atomic():
    for name in ("tenant:1", "tenant:2"):
        steadybeat.save_job(name=name, executor=Probe, schedule="every 1s", settings=Probe.Settings(seconds=0.01))
    run = steadybeat.enqueue("tenant:1")
print(steadybeat.delete_job("tenant:2"), run.get(timeout=60))
"""


@pytest.mark.parametrize(("stack", "is_host"), [("embedded", False), ("redis", True)])
def test_a_saved_job_fires_and_takes_enqueued_runs(cluster, is_host):
    cluster.start_worker()
    cluster.start_beat()
    host = {"DJANGO_SETTINGS_MODULE": HOST, "STEADYBEAT_CELERY_APP": HOST, "HOST": json.dumps({"celery": {}})}
    env = cluster.env | (host if is_host else {})
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True, check=False)
    assert result.stdout.splitlines() == ["False", "True {'attempt': 1}"], result.stderr
    cluster.wait_for_runs("tenant:1", 1, trigger="schedule", status="succeeded")
    assert job("tenant:1").origin == "application"
