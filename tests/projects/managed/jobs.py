from celery import shared_task
from django.core.management import call_command

from steadybeat import Executor


@shared_task(name="managed.tidy")
def tidy():
    call_command("tidy", "well")


class Calling(Executor):
    type = "calling"

    def do_execute(self, run):
        call_command("tidy", "well")
