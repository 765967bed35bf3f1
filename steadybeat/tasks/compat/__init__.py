"""Every private or version-bound name of Celery, kombu, billiard and Flower, in one module for each.

Each module's `check` runs at start-up, so that a release which lacks one of them is refused by name.
"""

import pkgutil
from importlib.metadata import version

from steadybeat.config import ConfigError


def require(library: str, *paths: str) -> None:
    """Each path is `module:name.attribute`."""
    for path in paths:
        try:
            pkgutil.resolve_name(path)
        except (ImportError, AttributeError):
            raise unsupported(library, path.replace(":", ".")) from None


def require_of(library: str, instance: object, *names: str) -> None:
    """For the attributes that only an instance has."""
    for name in names:
        if not hasattr(instance, name):
            raise unsupported(library, f"{type(instance).__name__}.{name}")


def unsupported(library: str, name: str) -> ConfigError:
    return ConfigError(
        f"{library} {version(library)} has no {name}, which Steadybeat needs; "
        f"install an earlier {library}, or a later Steadybeat"
    )
