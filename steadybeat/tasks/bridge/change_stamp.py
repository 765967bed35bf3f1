"""Makes django-celery-beat's change stamp cheaper, which saves about as many statements as syncing a row adds.

The stamp is `PeriodicTasks.last_update`. The library sets it before and after each save, each time in a transaction of
four statements. One UPDATE is enough.
"""

from typing import Any

from django_celery_beat.models import PeriodicTasks
from django_celery_beat.utils import now


def install() -> None:
    create_or_update = PeriodicTasks.update_changed

    def update_changed(cls: Any, /, **kwargs: Any) -> None:
        if not cls.objects.filter(ident=1).update(last_update=now()):
            create_or_update(**kwargs)

    PeriodicTasks.update_changed = classmethod(update_changed)
