"""No process imports this at start-up. It uses the backport even on Django 6."""

from django_tasks import task


@task
def monthly(month):
    return f"report for {month}"
