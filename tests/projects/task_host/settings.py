"""A host whose work is in Django's tasks: those of Django 6 if it is installed, or else those of the backport."""

import os

import environ

SECRET_KEY = "only for tests"
DATABASES = {"default": environ.Env().db("STEADYBEAT_DATABASE_URL")}
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "steadybeat", "tests.projects.task_host"]
TASKS = {"default": {"BACKEND": "steadybeat.django_tasks.Backend", "QUEUES": []}}

CELERY_BROKER_URL = os.environ["STEADYBEAT_BROKER_URL"]
CELERY_TASK_DEFAULT_QUEUE = os.environ["STEADYBEAT_QUEUE"]
