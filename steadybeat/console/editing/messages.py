"""Words a problem for the place beside its field, where a dotted path would mean nothing."""

import re
from typing import Any

from django.utils.translation import gettext as _

from steadybeat.console.editing.fields import Field
from steadybeat.console.ui import wording
from steadybeat.executors.jobs.problems import Problem
from steadybeat.executors.jobs.redaction import children, holds_secret
from steadybeat.executors.jobs.schema import Shape

_QUOTED_LENGTH = 80


def beside(field: Field, text: str, problem: Problem) -> str:
    """`text` is what was typed. Only that is ever quoted, so a stored secret cannot be."""
    message = re.sub(rf'(?s)^{re.escape(problem.field)}( ".*?")?: ', "", problem.message)
    if problem.field == field.name:
        return _("This is required.") if problem.is_missing else wording.sentence(message)
    if not field.shape:
        return problem.message
    steps = problem.field.removeprefix(f"{field.name}.").split(".")
    place = _place(field, field.shape, text, steps)
    if problem.is_missing:
        message = _("%s is required") % place[len(steps) - 1]
    elif message.startswith(unknown := f'unknown key "{problem.field}"'):
        message = _("unknown key “%s”") % steps[-1] + message.removeprefix(unknown)
    else:
        return wording.sentence(f"{', '.join(place)}: {message}")
    outer = ", ".join(place[: len(steps) - 1])
    return wording.sentence(f"{outer}: {message}" if outer else message)


def _place(field: Field, shape: Shape, text: str, steps: list[str]) -> list[str]:
    """Words for each step, followed by the value there if it may be shown."""
    value = _typed(field, text)
    may_quote = not holds_secret(field.path[-1], value, shape)
    words = []
    for step in steps:
        key = int(step) if step.isdecimal() and (isinstance(value, list) or shape.is_list) else step
        words.append(_("item %d") % (key + 1) if isinstance(key, int) else f"“{step}”")
        value = children(value).get(key)
        shape = shape.child(key)
    # A word in place of a mapping may be a secret that has lost its key.
    if may_quote and isinstance(key, int) and isinstance(value, str | int | float) and not shape.allows("object"):
        words.append(f"“{str(value)[:_QUOTED_LENGTH]}”")
    return words


def _typed(field: Field, text: str) -> Any:
    try:
        return field.value_of(text)
    except ValueError:
        return None
