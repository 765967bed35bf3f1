"""A host project with a real worker and beat."""

import json

import pytest

from tests.support import engine
from tests.support.waiting import wait_for

HOST = "tests.projects.task_host"
JOBS = f"""
jobs:
  - {{name: {HOST}.tasks.hang, executor: {HOST}.tasks.hang, schedule: manual, timeout: 0.2s}}
  - {{name: {HOST}.tasks.flaky, executor: {HOST}.tasks.flaky, schedule: manual, retry: {{attempts: 2, delay: 0s}}}}
  - {{name: often, executor: {HOST}.reports.monthly, schedule: every 1s, settings: {{month: May}}}}
"""
CALLER = f"""
import json, os, subprocess, sys, time, django, steadybeat
django.setup()
from django.core.management import call_command
from django.db import transaction
from {HOST} import reports, tasks

def show(*results):
    for result in results:
        while not result.is_finished:
            time.sleep(0.05)
            result.refresh()
        errors = [error.exception_class.__name__ for error in result.errors]
        print(json.dumps([result.status == "FAILED" or result.return_value, errors, result.worker_ids]))

call_command("check")
path = tasks.meet.module_path
with transaction.atomic():
    results = [tasks.meet.enqueue(5) for _ in range(5)]
    steadybeat.save_job(name=path, executor=path, schedule="manual", overlap="allow", per_process=5)
show(*results)

subprocess.run([sys.executable, "-m", "steadybeat", "apply", "jobs.yaml"], check=True, stdout=subprocess.DEVNULL)
sys.path.append("release")  # The worker lacks it.
import added
added.new.enqueue()
show(
    reports.monthly.enqueue("June"),
    tasks.echo_async.using(queue_name=os.environ["OTHER_QUEUE"]).enqueue("${{secret:PATH}}"),
    tasks.send_mail.using(queue_name="default").enqueue(),
    tasks.flaky.enqueue(1),
    tasks.hang.enqueue(),
)
"""


@pytest.mark.stacks("redis")
def test_worker_finds_and_runs_tasks_and_leaves_those_that_it_lacks(cluster):
    other = cluster.other_queue("other")
    cluster.env |= {"DJANGO_SETTINGS_MODULE": f"{HOST}.settings", "STEADYBEAT_MODULES": "", "OTHER_QUEUE": other}
    (cluster.folder / "jobs.yaml").write_text(JOBS)
    (cluster.folder / "release").mkdir()
    (cluster.folder / "release" / "added.py").write_text("from django_tasks import task\n@task\ndef new(): pass\n")
    worker = cluster.start_worker("-Q", f"{cluster.queue},{other}", app=f"{HOST}.celery", concurrency=1, wait=False)
    cluster.start_beat("--scheduler", "steadybeat", app=f"{HOST}.celery", wait=False)

    caller = cluster.spawn("-c", CALLER)
    assert caller.wait(90) == 0, caller.log_path.read_text()
    *meetings, report, echo, mail, flaky, hang = map(json.loads, caller.log_path.read_text().splitlines()[-10:])
    once = [worker.node_name]
    assert report == ["report for June", [], once]
    assert echo == [[["${secret:PATH}"], {}], [], once]
    assert flaky[1:] == [["ShopError"], once * 2]
    assert hang == [True, ["TimeoutError"], once]
    assert [mail, *meetings] == [[None, [], once]] * 6
    [run] = engine.runs(f"{HOST}.tasks.echo_async@{other}")
    assert (run.queue, list(run.log.all())) == (other, [])
    assert wait_for(lambda: engine.runs("often", status="succeeded"))[0].output == "report for May"
    assert engine.statuses("added.new") == ["queued"]
