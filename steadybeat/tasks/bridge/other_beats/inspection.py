"""Finds out what a project's own beat scheduler does that Steadybeat would not."""

from contextlib import ExitStack
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from celery import beat
from django import db
from kombu.utils.imports import symbol_by_name

from steadybeat.ledger.bridge.custom_schedulers import CustomScheduler
from steadybeat.tasks.bridge import tenancy
from steadybeat.tasks.bridge.other_beats import overrides

_STOCK_MODULES = ("builtins", "celery.beat", "django_celery_beat.schedulers")
# The methods that load the schedule, and those that decide what is sent and when.
_LOADING_METHODS = {"schedule", "get_schedule", "setup_schedule", "all_as_schedule"}
_LOADING_METHODS |= {"enabled_models", "enabled_models_qs"}
_DECIDING_METHODS = _LOADING_METHODS | {"merge_inplace", "update_from_dict", "install_default_entries", "add", "tick"}
_DECIDING_METHODS |= {"populate_heap", "is_due", "reserve", "apply_entry", "apply_async", "send_task"}
_DECIDING_METHODS |= {"producer", "connection"}
_DECIDING_ENTRY_METHODS = {"__init__", "is_due", "from_entry", "to_model_schedule", "_unpack_fields", "_unpack_options"}


def is_ours(kind: type) -> bool:
    """Whether a class is `LedgerScheduler` or a subclass. Importing that class here would be an import cycle."""
    return hasattr(kind, "fires_from_ledger")


def configured(app: Any) -> Any:
    """The class that `beat_scheduler` names. Importing it may raise anything."""
    return _load(app.conf.beat_scheduler)


def copies_entries(app: Any) -> bool:
    """Whether the configured scheduler copies `beat_schedule` entries to rows."""
    try:
        return uses_a_model(configured(app))
    except Exception:
        return False


def uses_a_model(kind: type) -> bool:
    return any(base.__module__ == "django_celery_beat.schedulers" for base in kind.__mro__)


def reads_the_rows(scheduler: Any) -> bool:
    """Whether a running scheduler reads `PeriodicTask`. A subclass may load from anywhere, so its SQL is checked."""
    if not (uses_a_model(type(scheduler)) and tenancy.has_rows()) or tenancy.is_in_a_tenant():
        return False
    if not _LOADING_METHODS & own_methods(type(scheduler)).keys():
        return issubclass(scheduler.Model, tenancy.row_model())
    statements: list[str] = []

    def watch(execute: Any, sql: str, *arguments: Any) -> Any:
        statements.append(str(sql))
        return execute(sql, *arguments)

    with ExitStack() as stack:
        for connection in db.connections.all():
            stack.enter_context(connection.execute_wrapper(watch))
        try:
            scheduler.all_as_schedule()
        except Exception:
            return issubclass(scheduler.Model, tenancy.row_model())
    return any(tenancy.row_model()._meta.db_table in sql.replace("periodictasks", "") for sql in statements)


def custom(scheduler: Any, *, reads_rows: bool | None = None) -> CustomScheduler | None:
    """Describes a scheduler class or instance. Returns None if Steadybeat would send the same tasks."""
    kind = scheduler if isinstance(scheduler, type) else type(scheduler)
    if is_ours(kind):
        return None
    name = name_of(kind)
    deciding = _deciding_overrides(kind, _DECIDING_METHODS)
    of_entry = _deciding_overrides(getattr(scheduler, "Entry", beat.ScheduleEntry), _DECIDING_ENTRY_METHODS)
    own_code = ", ".join([*deciding, *(f"Entry.{method}" for method in of_entry)])
    if uses_a_model(kind):
        model = scheduler.Model
        has_own_table = not issubclass(model, tenancy.row_model())
        if not _is_the_stock_model(model):
            loss = f"the schedules that it reads from {model._meta.label} would stop"
            if has_own_table and not reads_rows:
                return CustomScheduler(name=name, loss=loss, can_run_beside=True)
            own_code = ", ".join(filter(None, [f"Model {model._meta.label}", own_code]))
        has_own_store = reads_rows is False
    else:
        has_own_store = bool(_LOADING_METHODS & set(deciding))
    if not own_code:
        return None
    if has_own_store:
        loss = f"the schedules that it keeps outside beat_schedule would stop (see its {own_code})"
    else:
        such_as = ", such as its runs for each tenant," if tenancy.with_schemas() else ""
        loss = f"what it adds to the schedule or changes in it{such_as} would stop (see its {own_code})"
    return CustomScheduler(name=name, loss=loss, can_run_beside=has_own_store)


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def own_methods(kind: type) -> dict[str, list[Any]]:
    """By name, the methods with which a subclass and its mixins override those of the stock classes."""
    stock = {name for base in kind.__mro__ if base.__module__ in _STOCK_MODULES for name in vars(base)}
    found: dict[str, list[Any]] = {}
    for base in kind.__mro__:
        for name, value in vars(base).items() if base.__module__ not in _STOCK_MODULES else ():
            if name in stock | _DECIDING_METHODS and (callable(value) or hasattr(value, "__get__")):
                found.setdefault(name, []).append(value)
    return {name: values for name, values in found.items() if name == "__init__" or not name.startswith("__")}


@cache
def _load(named: Any) -> Any:
    if named == "steadybeat":
        return symbol_by_name("steadybeat.tasks.beat:LedgerScheduler")
    return symbol_by_name(named, {point.name: point.value for point in entry_points(group="celery.beat_schedulers")})


def _deciding_overrides(kind: type, names: set[str]) -> list[str]:
    own = own_methods(kind)
    return sorted(name for name in names & own.keys() if not all(map(overrides.only_observes, own[name])))


def _is_the_stock_model(model: Any) -> bool:
    """Whether the model is `PeriodicTask`, or a proxy with the same enabled rows and the same schedules."""
    stock = tenancy.row_model()
    if model._meta.concrete_model is not stock or model.schedule is not stock.schedule:
        return False
    return str(model.objects.enabled().query) == str(stock.objects.enabled().query)
