from datetime import timedelta

from django.core.management.base import BaseCommand
from django.utils import timezone
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask


class Command(BaseCommand):
    help = "Creates the periodic tasks of this example, one of which can never run."

    def handle(self, **_):
        clocked = ClockedSchedule.objects.create(clocked_time=timezone.now() + timedelta(seconds=2))
        schedules = {
            "usage": {"interval": IntervalSchedule.objects.get_or_create(every=2, period="seconds")[0]},
            "daily": {"interval": IntervalSchedule.objects.get_or_create(every=1, period="days")[0]},
            "welcome": {"clocked": clocked, "one_off": True},
            "sundays": {"crontab": CrontabSchedule.objects.get_or_create(minute="0", hour="9", day_of_week="7")[0]},
        }
        for name, schedule in schedules.items():
            call = {"task": "billing.tasks.invoice", "args": f'["{name}"]'}
            PeriodicTask.objects.get_or_create(name=name, defaults=call | schedule)
