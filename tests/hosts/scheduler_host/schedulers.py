from celery.beat import ScheduleEntry
from django_celery_beat.schedulers import DatabaseScheduler

from tests.hosts.scheduler_host.models import Report


class ReportScheduler(DatabaseScheduler):
    """Fires each report once a second, and the entries until it first reloads."""

    Model = Report

    def all_as_schedule(self):
        names = Report.objects.values_list("name", flat=True)
        return {name: ScheduleEntry(name, "host.note", schedule=1, args=[name], app=self.app) for name in names}

    def schedule_changed(self):
        return False

    def sync(self):
        pass
