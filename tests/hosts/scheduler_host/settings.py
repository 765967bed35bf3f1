"""A host with schedules in a model of its own. With TENANTS set, it has a schema for each tenant."""

import os

import environ

SECRET_KEY = "only for tests"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {"default": environ.Env().db("STEADYBEAT_DATABASE_URL")}
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django_celery_beat",
    "steadybeat",
    "tests.hosts.scheduler_host",
]
if os.environ.get("TENANTS"):
    SHARED_APPS = INSTALLED_APPS = ["django_tenants", *INSTALLED_APPS]
    TENANT_APPS = ["django.contrib.contenttypes", "django_celery_beat"]
    TENANT_MODEL, TENANT_DOMAIN_MODEL = "scheduler_host.Tenant", "scheduler_host.Domain"
    DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
    DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]

CELERY_BROKER_URL = os.environ["STEADYBEAT_BROKER_URL"]
CELERY_TASK_DEFAULT_QUEUE = os.environ["STEADYBEAT_QUEUE"]
CELERY_BEAT_SCHEDULER = os.environ.get("SCHEDULER", "django")
CELERY_BEAT_MAX_LOOP_INTERVAL = 0.2
CELERY_RESULT_EXPIRES = None
CELERY_BEAT_SCHEDULE = {"entry": {"task": "host.note", "schedule": 1, "args": ["entry"]}}
