import environ

env = environ.Env()
SECRET_KEY = "test"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {"default": env.db("DATABASE_URL")}
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "steadybeat", "tests.hosts.tested_host"]
TASKS = {"default": {"BACKEND": "steadybeat.django_tasks.Backend"}}
CELERY_BROKER_URL = env.str("BROKER_URL")
