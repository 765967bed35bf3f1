"""A host project that runs under a stock scheduler or under Steadybeat, as its environment says."""

import os

import environ

SECRET_KEY = "test"
TIME_ZONE = "Asia/Tokyo"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", *os.environ["APPS"].split()]
DATABASES = {"default": environ.Env.db_url_config(os.environ["DATABASE_URL"])}
