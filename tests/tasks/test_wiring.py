from celery import signals
from django.apps import apps
from django_celery_beat.models import PeriodicTasks

from steadybeat.executors.pools import threads


def test_a_second_call_of_ready_installs_nothing_twice():
    def installed():
        return list(signals.task_failure.receivers), list(threads.after_each_call), PeriodicTasks.update_changed

    before = installed()
    apps.get_app_config("steadybeat").ready()
    assert installed() == before
