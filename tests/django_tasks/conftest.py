from importlib import import_module

import pytest
from asgiref.local import Local

from steadybeat.django_tasks import finding, libraries
from steadybeat.executors.registry import registry

TASKS = {
    "default": {"BACKEND": "steadybeat.django_tasks.Backend", "QUEUES": []},
    "strict": {"BACKEND": "steadybeat.django_tasks.Backend", "QUEUES": ["default", "mail"]},
}


@pytest.fixture
def library():
    return libraries.preferred()


@pytest.fixture
def tasks(db, library, monkeypatch):
    """The tasks of a host project, which this process forgets afterwards."""
    monkeypatch.setattr(registry, "find_django_task", finding.find)
    # Not override_settings, under which the settings would no longer look like the standalone ones.
    monkeypatch.setitem(vars(library.backends), "settings", TASKS)
    monkeypatch.setattr(library.backends, "_connections", Local())
    yield import_module("tests.projects.task_host.tasks")
    for path in [path for path in registry.executors if path.startswith("tests.projects.task_host.")]:
        del registry.executors[path]
