"""Django settings of the standalone app."""

import os
from datetime import timedelta

from django.utils.functional import lazy

from steadybeat.config import list_option, servers, sso, web

DATABASES = {"default": servers.database()}
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "axes",
    "django_celery_beat",
    "django_celery_results",
    "steadybeat",
]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_TZ = True
TIME_ZONE = "UTC"
LOGGING_CONFIG = None
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]

# The remaining settings are for the console. Django's system checks would make every worker import the console.
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")
_address = web.public_address()

SECRET_KEY = lazy(web.secret_key, str)()
ALLOWED_HOSTS = web.allowed_hosts()
ROOT_URLCONF = "steadybeat.console.standalone.urls"
MIDDLEWARE = [
    "steadybeat.console.standalone.middleware.probes",
    "django.middleware.security.SecurityMiddleware",
    "steadybeat.console.standalone.middleware.known_hosts",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "axes.middleware.AxesMiddleware",
]

# Served straight from the package, so that nothing is collected and the file system may be read-only.
STATIC_URL = f"{_address.path}/static/"
WHITENOISE_USE_FINDERS = True

# Browsers share cookies between the ports of a host, where other Django sites may run.
SESSION_COOKIE_NAME = "steadybeat_session"
CSRF_COOKIE_NAME = "steadybeat_csrf"
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "steadybeat.console.standalone.errors.csrf_failure"
CSRF_TRUSTED_ORIGINS = [_address.origin] if _address.origin else []
SESSION_COOKIE_SECURE = _address.is_secure
CSRF_COOKIE_SECURE = _address.is_secure
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if _address.is_secure else None

LANGUAGE_CODE = "en"
LOCALE_PATHS = list_option("LOCALE_PATHS")
LANGUAGES = web.languages(LOCALE_PATHS)

AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    # A session names its backend, so leaving this one out also ends those that began with a password.
    *(["django.contrib.auth.backends.ModelBackend"] if sso.allows_passwords() else []),
    "steadybeat.access.sso.backend.SignOnBackend",
]
# By name and address together: neither a shared address nor a known name lets one client lock out the others.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_CLIENT_IP_CALLABLE = "steadybeat.console.standalone.throttling.client_address"
AXES_LOCKOUT_CALLABLE = "steadybeat.console.standalone.throttling.locked_out"
AXES_DISABLE_ACCESS_LOG = True
AXES_VERBOSE = False
# Users often type their password into the user name field.
AXES_SENSITIVE_PARAMETERS = ["username"]
