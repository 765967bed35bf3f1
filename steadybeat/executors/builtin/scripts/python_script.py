"""Rewrites a Python script so that it inserts its secrets into its string literals at run time."""

import ast
import re
import secrets
from itertools import accumulate

from steadybeat.executors.builtin.scripts import interpreters
from steadybeat.executors.builtin.scripts.references import UnsafeReferenceError, refuse_references, variable_for
from steadybeat.executors.secrets import REFERENCE

_BUILT_INS = {"eval", "exec", "compile"}
_SHELL_CALLS = {"system", "popen", "getoutput", "getstatusoutput", "create_subprocess_shell"}
# A reference is not valid Python inside an f-string, so it is replaced with an identifier. That starts with "S", which
# forms no escape sequence after a backslash.
_MARK = f"Secret{secrets.token_hex(4)}"
_PLACEHOLDER = re.compile(rf"{_MARK}_(\w+?)_{_MARK}")


def rewritten(script: str) -> str:
    source = REFERENCE.sub(rf"{_MARK}_\1_{_MARK}", script).encode(errors="surrogateescape")
    tree = _parsed(source)
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    starts = [0, *accumulate(map(len, source.splitlines(keepends=True)))]
    insertions: list[tuple[int, str]] = []
    for node in ast.walk(tree):
        _check(node)
        if not isinstance(node, ast.Constant) or isinstance(parents[node], ast.Expr):
            continue
        if names := sorted(set(_PLACEHOLDER.findall(repr(node.value)))):
            whole = _with_its_formatting(node, parents)
            assert whole.end_lineno is not None
            assert whole.end_col_offset is not None
            fills = "".join(_fill(name, is_bytes=isinstance(node.value, bytes)) for name in names)
            insertions.append((starts[whole.lineno - 1] + whole.col_offset, "("))
            insertions.append((starts[whole.end_lineno - 1] + whole.end_col_offset, f"){fills}"))
    # If two expressions end at the same place, the inner one was found later and must be closed first.
    for at, text in sorted(insertions, key=lambda insertion: -insertion[0]):
        source = source[:at] + text.encode() + source[at:]
    return source.decode(errors="surrogateescape")


def _parsed(source: bytes) -> ast.Module:
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        # For a long number, Python advises a call that would come too late in the script.
        reason = "a number has too many digits" if "set_int_max_str_digits" in error.msg else _as_written(error.msg)
        raise UnsafeReferenceError(
            f"the script refers to secrets, but is not valid Python: {reason} (line {error.lineno})"
        ) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and type(node.value) is int:
            node.value = 0  # The checks print nodes, and Python refuses to print a huge number.
    return tree


def _check(node: ast.AST) -> None:
    match node:
        case ast.FormattedValue():
            _refuse(node, "between the braces of an f-string")
        case ast.pattern():
            _refuse(node, "in a case pattern")
        case ast.Call(args=[code, *_]) if _runs_code(node):
            _refuse(code, f"in code for {ast.unparse(node.func)}()")
        case ast.List(elts=items) | ast.Tuple(elts=items):
            words = [str(item.value) if isinstance(item, ast.Constant) else ast.unparse(item) for item in items]
            for at, program, _ in interpreters.code_in([word.replace("sys.executable", "python") for word in words]):
                _refuse(items[at], f"in code for {program}")
        case ast.Constant():
            return
    for _, value in ast.iter_fields(node):
        if isinstance(value, str):
            refuse_references(_as_written(value), "outside a string")


def _runs_code(call: ast.Call) -> bool:
    name = ast.unparse(call.func)
    uses_shell = any(word.arg == "shell" and ast.unparse(word.value) != "False" for word in call.keywords)
    return uses_shell or name in _BUILT_INS or name.rpartition(".")[2] in _SHELL_CALLS


def _with_its_formatting(literal: ast.expr, parents: dict[ast.AST, ast.AST]) -> ast.expr:
    """The literal with any formatting applied to it.

    The secret is inserted after formatting, because a % or braces in its value would otherwise be read as fields.
    """
    if isinstance(parent := parents[literal], ast.JoinedStr):
        literal = parent
        parent = parents[parent]
    if isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Mod) and parent.left is literal:
        return parent
    is_format = isinstance(parent, ast.Attribute) and parent.attr in ("format", "format_map")
    return call if is_format and isinstance(call := parents[parent], ast.Call) and call.func is parent else literal


def _fill(name: str, *, is_bytes: bool) -> str:
    kind = "b" if is_bytes else ""
    return f'.replace({kind}"{_MARK}_{name}_{_MARK}", __import__("os").environ{kind}[{kind}"{variable_for(name)}"])'


def _refuse(node: ast.AST, place: str) -> None:
    refuse_references(_as_written(ast.dump(node)), place)


def _as_written(text: str) -> str:
    return _PLACEHOLDER.sub(r"${secret:\1}", text)
