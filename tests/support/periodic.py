"""django-celery-beat rows, and a beat's bridge duties called directly."""

from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask

from steadybeat.ledger import nodes
from steadybeat.ledger.bridge import entry_jobs, handover
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Node, NodeKind
from steadybeat.tasks.bridge import beat_schedule
from steadybeat.tasks.bridge.duties import Duties
from steadybeat.tasks.bridge.reconcile import compare_and_sync
from steadybeat.tasks.compat.celery import CRON_FIELDS
from steadybeat.tasks.schedulers import DeclarationWatch
from tests.support.clock import at


def every(count, period="minutes"):
    return {"interval": IntervalSchedule.objects.create(every=count, period=period)}


def cron(text, zone="UTC"):
    return {
        "crontab": CrontabSchedule.objects.create(**dict(zip(CRON_FIELDS, text.split(), strict=True)), timezone=zone)
    }


def clocked(time):
    return {"clocked": ClockedSchedule.objects.create(clocked_time=at(time)), "one_off": True}


def create(name="job", **fields):
    return PeriodicTask.objects.create(name=name, **{"task": "shop.bill"} | fields)


def left_by_stock(name="job", **fields):
    """A row from before Steadybeat was installed."""
    PeriodicTask.objects.bulk_create([PeriodicTask(name=name, **{"task": "shop.bill"} | fields)])
    update(name, date_changed=database.now())


def row(name="job"):
    return PeriodicTask.objects.get(name=name)


def edit(name="job", /, **fields):
    found = row(name)
    for field, value in fields.items():
        setattr(found, field, value)
    found.save()


def update(name="job", /, **fields):
    PeriodicTask.objects.filter(name=name).update(**fields)


def beat():
    node = Node(role=NodeKind.BEAT, name="beat")
    nodes.report_alive(node)
    return node


def reconcile():
    """Returns how many pages differed."""
    return len(list(compare_and_sync(handover.current()))) - 1


def start_beat(app, **declared):
    app.conf.beat_schedule.update({name: {"task": "shop.bill"} | entry for name, entry in declared.items()})
    node = beat()
    declarations = DeclarationWatch(node)
    invalid_entries = beat_schedule.declare(app, declarations, Duties(node).begin(app, beat_schedule.read(app)))
    declarations.check()
    if invalid_entries:
        entry_jobs.flag(invalid_entries)
    reconcile()
    return node


def switch():
    handover.take(beat())
    reconcile()
