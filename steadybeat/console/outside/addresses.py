"""The ping URL for a key."""

from django.http import HttpRequest

from steadybeat.config import text_option
from steadybeat.console.ui.links import url_of


def ping_url(key: str, request: HttpRequest | None = None) -> str:
    """Without a request or STEADYBEAT_CONSOLE_URL, only the path below the console's address is known."""
    if (console := text_option("CONSOLE_URL").rstrip("/")) or not request:
        return f"{console}/ping/{key}"
    return request.build_absolute_uri(url_of(request, "ping", key))
