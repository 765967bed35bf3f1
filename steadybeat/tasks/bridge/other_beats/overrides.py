"""Parses a method that a scheduler subclass overrides, to see whether it only observes or changes what is sent."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

_LOGGING = {"debug", "info", "warning", "error", "exception", "log", "print", "len", "str", "repr"}
_SENDING = {"apply_entry", "apply_async", "send_task", "delay"}
_ENTRY_STATE = {"args", "kwargs", "options", "task", "schedule", "name", "model", "data", "last_run_at", "_schedule"}
_PLAIN_STATEMENTS = (ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.If, ast.Try, ast.Pass, ast.Return)
# A common workaround for bugs in the stock scheduler's own query.
_ALL_ENABLED_ROWS = ("return self.Model.objects.enabled()", "return list(self.Model.objects.enabled())")


def only_observes(method: Any) -> bool:
    """Whether the method passes its arguments to the inherited method, returns the result, and changes neither.

    False if that is not certain.
    """
    try:
        source = inspect.getsource(getattr(method, "fget", getattr(method, "__func__", method)))
        [function] = ast.parse(textwrap.dedent(source)).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return False
    if not isinstance(function, ast.FunctionDef) or (hasattr(method, "__wrapped__") and inspect.isfunction(method)):
        return False
    if function.name == "tick":
        return _ticks_once(function)
    body = function.body[1:] if ast.get_docstring(function) else function.body
    return ast.unparse(body[0] if len(body) == 1 else function) in _ALL_ENABLED_ROWS or _passes_through(function)


def _ticks_once(function: ast.FunctionDef) -> bool:
    """Such a `tick` may also take a lock or send a heartbeat. Steadybeat's beat needs neither."""
    called = {_name_of(node) for node in ast.walk(function) if isinstance(node, ast.Call)}
    return "tick" in called and not called & _SENDING and not any(isinstance(n, ast.For) for n in ast.walk(function))


def _passes_through(function: ast.FunctionDef) -> bool:
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    delegations = [each for each in _unconditional(function.body) if _calls_inherited(each, function, parameters)]
    if len(delegations) != 1:
        return False
    inherited = delegations[0].value
    results = {ast.unparse(target) for target in getattr(delegations[0], "targets", ())}
    stored = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    if parameters & set(stored) or any(stored.count(name) != 1 for name in results):
        return False
    for node in nodes:
        if isinstance(node, ast.Return):
            is_harmless = node is delegations[0] or (node.value is not None and ast.unparse(node.value) in results)
        elif isinstance(node, ast.Call):
            is_harmless = node is inherited or _changes_nothing(node, parameters | set(stored))
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            is_harmless = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
            is_harmless = is_harmless and getattr(node, "attr", "") not in _ENTRY_STATE
        elif isinstance(node, ast.Raise):
            is_harmless = node.exc is None
        else:
            is_harmless = isinstance(node, _PLAIN_STATEMENTS) or not isinstance(node, ast.stmt)
        if not is_harmless:
            return False
    return True


def _unconditional(statements: list[ast.stmt]) -> Iterator[Any]:
    for statement in statements:
        yield from _unconditional(statement.body) if isinstance(statement, ast.Try) else [statement]


def _calls_inherited(statement: Any, function: ast.FunctionDef, parameters: set[str]) -> bool:
    call = getattr(statement, "value", None)
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == function.name):
        return False
    given = {ast.unparse(argument).lstrip("*") for argument in [*call.args, *(each.value for each in call.keywords)]}
    return given | {"self", "cls"} == parameters | {"self", "cls"} and _root_of(call) not in parameters


def _changes_nothing(call: ast.Call, local_names: set[str]) -> bool:
    if _name_of(call) in _LOGGING | {"super"}:
        return True
    given = [*call.args, *(each.value for each in call.keywords)]
    exposed = [each for each in given if getattr(each, "attr", "") not in ("name", "task")]
    return _name_of(call) not in _SENDING and not {*map(_root_of, [call, *exposed])} & {*local_names, "super"}


def _name_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _root_of(node: Any) -> str:
    """The name at the start of an expression: `entry` in `entry.options.update()`."""
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript | ast.Starred):
        node = node.func if isinstance(node, ast.Call) else node.value
    return str(getattr(node, "id", ""))
