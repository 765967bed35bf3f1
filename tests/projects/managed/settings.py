from steadybeat.config.servers import database

DATABASES = {"default": database()}
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "steadybeat", "tests.projects.managed"]
