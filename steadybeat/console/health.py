"""Health checks. They are open to anyone, so they say yes or no and nothing else."""

import logging

from django import db
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from steadybeat.console.transactions import outside_transactions
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job

logger = logging.getLogger(__name__)


@outside_transactions
@login_not_required
@never_cache
@require_safe
def healthz(request: HttpRequest) -> HttpResponse:
    """The process answers. A restart would not mend the database, so that is not asked."""
    return HttpResponse("ok\n", content_type="text/plain")


@outside_transactions
@login_not_required
@never_cache
@require_safe
def readyz(request: HttpRequest) -> HttpResponse:
    """The database answers and is migrated. The console must stay up to show that beats or the broker are not."""
    try:
        Job.objects.filter(pk=0).first()
    except db.Error as error:
        logger.warning("Not ready: %s", database.describe(error))
        return HttpResponse("not ready\n", content_type="text/plain", status=503)
    return HttpResponse("ok\n", content_type="text/plain")
