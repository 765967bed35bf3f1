"""Health checks. They need no login, so they reveal nothing but success or failure."""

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
    """Liveness. It does not check the database, because restarting this process would not fix that."""
    return HttpResponse("ok\n", content_type="text/plain")


@outside_transactions
@login_not_required
@never_cache
@require_safe
def readyz(request: HttpRequest) -> HttpResponse:
    """Readiness: the database is up and migrated. Not beats or the broker, whose outage the console must show."""
    try:
        Job.objects.filter(pk=0).first()
    except db.Error as error:
        logger.warning("Not ready: %s", database.describe(error))
        return HttpResponse("not ready\n", content_type="text/plain", status=503)
    return HttpResponse("ok\n", content_type="text/plain")
