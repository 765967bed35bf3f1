"""Warnings about lines that are converted as they are, but may not do what their author meant."""

import re
from collections.abc import Iterator

from steadybeat.executors.builtin.command import CommandSettings
from steadybeat.executors.crontab.syntax import Entry
from steadybeat.executors.jobs.redaction import holds_secret
from steadybeat.executors.jobs.schema import shape_of

_INLINE_PASSWORD = re.compile(
    r"""(?ix) (pass(word|wd)?|pwd|secret|token|api[_-]?key) = ["']? [^\s"'$]
    | \s--password \s+ ["']? [^\s"'$-]
    | \b(mysql|mariadb)[\w-]* \s [^|;&]{0,200}? (?<=\s)(?-i:-p) ["']? [^\s"'$]
    | \s(-u|--user) [\s=] ["']? [\w.@-]{1,100} : [^\s"'$]
    | authorization: \s* \w+ \s+ [^\s"'$]"""
)
_CUT_FORMAT = re.compile(r"""\bdate\b[^|;&]{0,100}\+["']?$""")
_NOHUP = re.compile(r"\bnohup ")


def of_variable(name: str, value: str) -> Iterator[str]:
    if _holds_password(name, value):
        yield (
            f"{name} looks like a password, and is now in the job file; "
            f'write "${{secret:{name}}}" for its value, and set STEADYBEAT_SECRET_{name} on the workers'
        )
    if name == "PATH" and re.search(r"\$\{?\w", value):
        yield "cron expands no variable in PATH, and neither does the job; write each folder in full"


def of_entry(entry: Entry, shell: str) -> Iterator[str]:
    command = entry.command
    if _holds_password("command", command) or _INLINE_PASSWORD.search(command):
        yield 'it seems to hold a password, which is now in the job file; use "${secret:NAME}" in env'
    if entry.stdin and _CUT_FORMAT.search(command):
        yield r"cron cuts the command at the % of its date format, and so does the job; write \% and import again"
    if shell == "/bin/sh" and "&>" in command:
        yield "to Debian's /bin/sh, &> starts the command in the background, so it never fails; set SHELL=/bin/bash"
    if _NOHUP.search(command):
        yield "what nohup starts occupies a worker's process until it ends, and is killed with that worker"


def _holds_password(name: str, text: str) -> bool:
    """By the rule that hides a variable in the console."""
    return holds_secret(name, text, shape_of(CommandSettings).child("env").child(name))
