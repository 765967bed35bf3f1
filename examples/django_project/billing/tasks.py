from celery import shared_task

from billing.models import Invoice


@shared_task(bind=True)
def invoice(self, kind):
    return Invoice.objects.create(kind=kind, task_id=self.request.id).pk
