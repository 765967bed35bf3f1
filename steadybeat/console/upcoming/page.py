"""What runs tonight, or in any other coming window."""

from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from steadybeat.console.ui import wording
from steadybeat.console.ui.filters import Labels
from steadybeat.console.ui.guards import PageRequest, page
from steadybeat.console.ui.paging import page_of_list, parameter
from steadybeat.console.ui.rendering import render
from steadybeat.console.upcoming.drawing import Drawing
from steadybeat.ledger.search.labels import UnknownLabelError, narrowed
from steadybeat.ledger.upcoming.forecast import JOB_LIMIT, forecast
from steadybeat.ledger.upcoming.window import InvalidWindowError, parse_window

SAMPLE = 400
"""The jobs that are looked at if there are too many. Finding and counting them then takes much of the page's time."""


@page(scoped=True)
def upcoming(request: PageRequest) -> HttpResponse:
    labels = Labels.of(request)
    since, until = (parameter(request, name)[:100] for name in ("from", "to"))
    presets = [
        (_("Next hour"), "", "1h"),
        (_("Tonight"), "18:00", "08:00"),
        (_("24 hours"), "", ""),
        (_("7 days"), "", "7d"),
    ]
    context: dict[str, Any] = {"labels": labels, "since": since, "until": until, "presets": presets}
    try:
        window = parse_window(since, until, request.now, request.zone)
        shown = narrowed(labels.visible, labels.team, labels.tag)
    except (InvalidWindowError, UnknownLabelError) as error:
        context |= {"error": wording.sentence(error), "invalid": error.field}
        return render(request, "upcoming", context, status=400)
    found = forecast(labels.visible, shown, window, request.now, limit=JOB_LIMIT, sample=SAMPLE)
    drawing = Drawing(found)
    listed = page_of_list(request, found.entries)
    context |= {"forecast": found, "drawing": drawing, "page": listed, "tracks": list(map(drawing.track, listed.rows))}
    return render(request, "upcoming", context)
