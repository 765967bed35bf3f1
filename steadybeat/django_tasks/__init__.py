"""A backend for `django.tasks` and for its backport, `django_tasks`.

Each task gets an executor whose type is the task's dotted path, and each call is an enqueued run of that executor.
"""

from steadybeat.django_tasks.backend import Backend

__all__ = ["Backend"]
