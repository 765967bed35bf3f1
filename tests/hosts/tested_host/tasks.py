from celery import shared_task
from django_tasks import task

from tests.hosts.tested_host.models import Order


@shared_task(bind=True, max_retries=2)
def charge(self, name, fails=0, on=None):
    print("charging", name)
    if self.request.retries < fails:
        raise self.retry(exc=ConnectionError("no bank"), countdown=60)
    return [Order.objects.filter(name=name).count(), on and on.year]


@task(takes_context=True)
async def tally(context, name):
    print("tallying")
    return [context.task_result.id, await Order.objects.filter(name=name).acount()]
