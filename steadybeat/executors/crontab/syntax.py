"""Reads the lines of a crontab as Debian's cron does."""

import json
import re
import shlex
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

SIZE_LIMIT = 1024 * 1024
LINE_LIMIT = 10_000
"""As in Debian's cron."""

NAME_LIMIT = 1000
"""A variable's name becomes a key in YAML, which ends those at 1,024 characters."""
_BLANKS = " \t"
_ASSIGNMENT = re.compile(r"""(?:export[ \t]+)?("[^"=]*"|'[^'=]*'|[^\s=]+)[ \t]*=[ \t]*(.*)""")
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""")
_ENTRY = re.compile(r"(@[^ \t]*|[\d*][^ \t]*(?:[ \t]+[^ \t]+){4})(?:[ \t]+(.*))?")
_USER = re.compile(r"([\w.@-]+\$?)(?:[ \t]+(.*))?")
# A well-known account, or any name before a word that only a command starts with.
_USER_COLUMN = re.compile(
    r"(root|www-data|nobody|postgres|jenkins|deploy|ubuntu|ec2-user)[ \t]+[^\s-]"
    r"|(?!(if|while|until|time|builtin|command|eval|exec)\s)[a-z][\w-]*[ \t]+(cd /|\[ |test -)"
)
_YAML = re.compile(r"""\s*(\{|[\w"'-]+\s*:)""")
_COMMAND = re.compile(r"((?:[^\\%]|\\.?)*+)%?(.*)")


class Comment(NamedTuple):
    text: str


class Variable(NamedTuple):
    name: str
    value: str


class Entry(NamedTuple):
    schedule: str
    user: str
    """Empty, except in a system crontab."""
    command: str
    stdin: str


class Unreadable(NamedTuple):
    reason: str
    """It never quotes the line, which may hold a password."""
    variable: str = ""
    """The variable that the line was meant to set."""


Line = Comment | Variable | Entry | Unreadable | None
"""None is a blank line."""


def split_lines(content: bytes) -> list[str]:
    """In the encodings that a job file may have. The last item is what follows the last line break."""
    return re.split(r"\r\n|[\r\n]", content.decode(json.detect_encoding(content), "replace"))


def parse_line(text: str, *, system: bool = False) -> Line:
    text = text.lstrip(_BLANKS)
    if not text.strip():
        return None
    is_garbled = "\0" in text or "\N{REPLACEMENT CHARACTER}" in text
    if text.startswith("#"):
        return Comment("" if is_garbled else text.strip("#" + _BLANKS))
    assignment = _ASSIGNMENT.fullmatch(text)
    name = _unquoted(assignment[1]) if assignment else ""
    if is_garbled:
        return Unreadable("it is not UTF-8 text; save the file as UTF-8", name)
    if assignment:
        if assignment.start(1):
            return Unreadable('cron has no "export"; write NAME=value', name)
        return _variable(name, assignment[2].rstrip(_BLANKS))
    if entry := _ENTRY.fullmatch(text):
        return _entry(re.sub(r"[ \t]+", " ", entry[1]), entry[2] or "", system=system)
    if "\x1b" in text:
        return Unreadable("it holds a terminal's colour codes; import the output of crontab -l itself")
    return Unreadable("it is neither NAME=value, nor five time fields and a command")


def advice_if_crontab(path: Path, content: bytes) -> str:
    """For a file that was given as a job file. It is a crontab if a job's line comes before any key of YAML."""
    texts = takewhile(lambda text: not _YAML.match(text), split_lines(content[:SIZE_LIMIT]))
    if not (first := next((line for line in map(parse_line, texts) if isinstance(line, Entry)), None)):
        return ""
    option = " --system" if has_user_column(first) else ""
    command = f"steadybeat import crontab {shlex.quote(str(path))}{option} > cron-jobs.yaml"
    return f"this is a crontab, not a job file; convert it with: {command}"


def has_user_column(entry: Entry) -> bool:
    """Whether a line that was read as a user's seems to be from a system crontab."""
    return bool(_USER_COLUMN.match(entry.command))


def _variable(name: str, value: str) -> Variable | Unreadable:
    if not (name.isascii() and name.isidentifier()):
        return Unreadable("a variable's name has only letters, digits and underscores, and no digit first", name)
    if len(name) > NAME_LIMIT:
        return Unreadable(f"a variable's name has at most {NAME_LIMIT:,} characters", name)
    if not value.startswith(("'", '"')):
        return Variable(name, value)
    if not (quoted := _QUOTED.fullmatch(value)):
        return Unreadable("a value that starts with a quote must end at the next such quote, with no comment", name)
    # Whatever its manual says, cron drops trailing blanks inside the quotes, and then a second pair of quotes.
    return Variable(name, _unquoted(quoted[2].rstrip(_BLANKS)))


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _entry(schedule: str, rest: str, *, system: bool) -> Entry | Unreadable:
    if not schedule.isascii():
        return Unreadable("its time has a no-break space or another special character, as in text copied from a page")
    user = ""
    if system and rest:
        if not (column := _USER.fullmatch(rest)):
            return Unreadable("no user's name follows the time; for a user's own crontab, leave out --system")
        user, rest = column.groups("")
    if re.match(r"[*?]", rest):
        return Unreadable("it has more than five time fields")
    if rest.startswith("-"):
        return Unreadable("an option before the command, such as -n, is not supported; remove it")
    parts = _COMMAND.fullmatch(rest)
    assert parts
    if not parts[1].strip():
        return Unreadable("it has no command")
    command = re.sub(r"\\([\\%])", r"\1", parts[1])
    trimmed = command.rstrip(_BLANKS)  # They mean nothing to a shell, unless a backslash escapes one.
    return Entry(schedule, user, command if trimmed.endswith("\\") else trimmed, _standard_input(parts[2]))


def _standard_input(text: str) -> str:
    """Unlike in the command, two backslashes stay two, and the second still escapes a percent sign."""
    data = re.sub(r"\\?%", lambda found: "\n" if found[0] == "%" else "%", text)
    # Cron ends the input with a line break, but does not count final backslashes as text that needs one.
    counted = data.rstrip("\\")
    return data + "\n" if counted and not counted.endswith("\n") else data
