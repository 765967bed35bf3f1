"""Gives the project its tables and rows, and takes the locks of the once-only tasks that are to find them taken."""

import json
from datetime import UTC, datetime

import django
from django.core.management import call_command
from kombu.utils.json import dumps

from tests.hosts.parity import cases
from tests.hosts.parity.project import PREFIX, app

django.setup()
for name, case in cases.CASES.items():
    if name.endswith("locked"):
        task = app.tasks[case.task]
        task.once_backend.raise_or_lock(task.get_key([name], {}), timeout=600)
if cases.rows():
    from django_celery_beat.models import ClockedSchedule, PeriodicTask

    call_command("migrate", "django_celery_beat", verbosity=0)
    clocked = ClockedSchedule.objects.create(clocked_time=datetime(2020, 1, 1, tzinfo=UTC))
    for name, case in cases.rows().items():
        entry = case.as_entry(name, PREFIX)
        options = entry["options"] | {"headers": json.dumps(entry["options"].get("headers", {}))}
        call = {"task": case.task, "args": dumps(entry["args"]), "kwargs": dumps(entry["kwargs"])}
        PeriodicTask.objects.create(name=name, clocked=clocked, one_off=True, **call, **options)
