"""A project with the Django admin, in which a user edits a periodic task. It prints the audit trail."""

import json
import sys

import django
from django.conf import settings

CONTRIB = ("admin", "auth", "contenttypes", "sessions", "messages")
MIDDLEWARE = (
    "sessions.middleware.SessionMiddleware",
    "auth.middleware.AuthenticationMiddleware",
    "messages.middleware.MessageMiddleware",
)
NO_INLINE_ROWS = {"periodictask_set-TOTAL_FORMS": 0, "periodictask_set-INITIAL_FORMS": 0}
urlpatterns = []


def edit_and_print():
    from django.contrib import admin
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from django.test import Client
    from django.urls import path

    from steadybeat.ledger.models import Change
    from tests.support import periodic

    def post(address, **form):
        assert client.post(f"/admin/django_celery_beat/{address}/", form).status_code == 302

    urlpatterns.append(path("admin/", admin.site.urls))
    call_command("migrate", verbosity=0)
    client = Client()
    client.force_login(User.objects.create_superuser("ann"))
    periodic.switch()
    row = periodic.create(**periodic.every(1))
    form = {"name": "job", "task": row.task, "interval": row.interval_id, "enabled": "on", "args": "[]"}
    post(f"periodictask/{row.pk}/change", **form, kwargs='{"days": 7}', headers="{}")
    periodic.edit(description="By the project's code")
    post(f"intervalschedule/{row.interval_id}/change", every=5, period="minutes", **NO_INLINE_ROWS)
    post(f"periodictask/{row.pk}/delete", post="yes")
    changes = Change.objects.exclude(job_id=None).order_by("id")
    json.dump([(each.actor, each.action, list(each.detail.get("differences", ()))) for each in changes], sys.stdout)


if __name__ == "__main__":
    settings.configure(
        SECRET_KEY="only for tests",
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=__name__,
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}},
        INSTALLED_APPS=[*(f"django.contrib.{name}" for name in CONTRIB), "django_celery_beat", "steadybeat"],
        MIDDLEWARE=[f"django.contrib.{name}" for name in MIDDLEWARE],
    )
    django.setup()
    edit_and_print()
