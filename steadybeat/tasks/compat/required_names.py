"""Checks that an installed library has the names that Steadybeat needs."""

import inspect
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


def require_members(library: str, path: str, *names: str) -> None:
    """Require members of the class at `module:name`. An instance attribute counts if the class's methods mention it."""
    require(library, path)
    kind = pkgutil.resolve_name(path)
    methods = (member for base in kind.__mro__ for member in vars(base).values() if inspect.isfunction(member))
    known = {*dir(kind), *(name for method in methods for name in inspect.unwrap(method).__code__.co_names)}
    for name in names:
        if name not in known:
            raise unsupported(library, f"{path.replace(':', '.')}.{name}")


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
