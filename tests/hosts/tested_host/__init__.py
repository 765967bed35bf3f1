"""A project with tests of its own, which `test_testing_kit.py` runs."""

from .celery import app  # noqa: F401
