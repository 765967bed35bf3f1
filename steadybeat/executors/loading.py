"""Imports users' modules and finds the classes they define."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from steadybeat.executors.contract import Executor
from steadybeat.executors.registry import LoadError, registry

ENTRY_POINT_GROUP = "steadybeat.executors"

T = TypeVar("T")


def import_sources(names: Iterable[str]) -> list[object]:
    """Import the entry points of installed packages, then the named modules and `.py` files."""
    sources: list[object] = []
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        with _wrapping_import_errors(f'entry point "{entry_point.name}" ({entry_point.value})'):
            sources.append(entry_point.load())
    for name in names:
        with _wrapping_import_errors(name):
            sources.append(_import_file(Path(name)) if name.endswith(".py") else _import_module(name))
    return sources


def subclasses_in(sources: Iterable[object], base: type[T]) -> Iterator[type[T]]:
    """Yield each subclass of `base` once. A source is a class, or a module that defines or imports classes."""
    seen: set[type] = {base}
    for source in sources:
        values: list[Any] = list(vars(source).values()) if isinstance(source, ModuleType) else [source]
        for value in values:
            # Not isinstance(), which would evaluate lazy objects.
            if issubclass(type(value), type) and issubclass(value, base) and value not in seen:
                seen.add(value)
                yield value


def register_executors(sources: Iterable[object]) -> None:
    for executor in subclasses_in(sources, Executor):
        is_base_class = not executor.type and (executor.__subclasses__() or inspect.isabstract(executor))
        if not is_base_class:
            registry.register(executor)


def _import_module(name: str) -> ModuleType:
    _make_importable(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().absolute()
    if not path.is_file():
        raise LoadError(f"{path}: no such file")
    _make_importable(path.parent)
    name = path.stem.replace(".", "_")
    # Import the file under its own name, so that other modules get the same instance when they import it. If a
    # different module has that name, add underscores.
    while (origin := _origin_of(name)) and Path(origin).resolve() != path.resolve():
        name += "_"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        assert spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _origin_of(name: str) -> str | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) or "built-in"
    spec = importlib.util.find_spec(name)
    return spec.origin if spec else None


def _make_importable(folder: Path) -> None:
    # Appended, so that a user's email.py cannot shadow the standard library.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


@contextmanager
def _wrapping_import_errors(source: str) -> Iterator[None]:
    try:
        yield
    except LoadError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise LoadError(f"cannot import {source}: {type(error).__name__}: {error}{place}") from error
