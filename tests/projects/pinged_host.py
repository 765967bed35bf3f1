"""A host project that logs all that it can about a request, and reports it to Sentry."""

import os

import sentry_sdk
from django.core.wsgi import get_wsgi_application
from django.urls import include, path

SECRET_KEY = "test"
DEBUG = True
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions", "steadybeat"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["HOST_DATABASE"]}}
ROOT_URLCONF = __name__
MIDDLEWARE = [f"{__name__}.failing_on_request"]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "INFO"},
}
urlpatterns = []

sentry_sdk.init(os.environ["HOST_DSN"], traces_sample_rate=1)


def failing_on_request(get_response):
    def handle(request):
        if "early" in request.GET:
            raise ValueError("before the view")
        response = get_response(request)
        if "late" in request.GET:
            raise ValueError("after the view")
        return response

    return handle


def application():
    handler = get_wsgi_application()
    urlpatterns.append(path("ops/", include("steadybeat.console.urls")))
    return handler
