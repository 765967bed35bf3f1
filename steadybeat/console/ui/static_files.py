"""Whether a host project's static storage has the console's files."""

from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from django.templatetags.static import static

NOT_COLLECTED = (
    "the console's files are not in the project's manifest of static files, so its pages cannot be shown; "
    'run "manage.py collectstatic" for the web server, and restart that'
)


def are_missing() -> bool:
    return None in map(_url, _names())


def origin() -> str:
    """Empty, unless the project keeps its static files on another host."""
    return urlsplit(_url("console.js") or "").netloc


def _url(name: str) -> str | None:
    try:
        return static(f"steadybeat/{name}")
    except ValueError:  # From a manifest storage, for a file that it has not collected.
        return None


@cache
def _names() -> list[str]:
    # As for collectstatic, hidden files and backups do not count.
    return [file.name for file in (Path(__file__).parents[2] / "static/steadybeat").glob("[!.]*[!~]")]
