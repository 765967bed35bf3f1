"""Names imported jobs after their comments, or else after their commands."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PurePosixPath

from steadybeat.executors.crontab.syntax import Entry

_WORD_LIMIT = 6
_LENGTH_LIMIT = 60
_LEGEND = re.compile(r"(m|min|minute)\s+(h|hour)\s|\(Cron version|DO NOT EDIT", re.IGNORECASE)
_DISABLED_LINE = re.compile(r"@\w+\s|[\d*,/-]+\s+[\d*,/-]+\s|(export\s+)?\w+\s*=")
_TOOL = re.compile(r"^(Ansible|Puppet Name|Chef Name): *")
_FINAL_COMMENT = re.compile(r"[ \t]#([^'\"#]+)$")
_GUARDS = re.compile(r"cd|test|\[\[?|\.|source|export|set|sleep|pgrep|pidof|command|which|mountpoint|true|false|if")
_WRAPPERS = re.compile(
    r"env|exec|nice|ionice|nohup|timeout|flock|chronic|cronic|sudo|time|then|bundle|(ba|da|z)?sh"
    r"|(python|php|perl|ruby|node)[\d.]*"
)
_NOT_A_PROGRAM = re.compile(r"-.*|\w+=.*|\d+[smhd]?|.*\.(lock|lockfile|lck|pid)|[{!]")
_SUBCOMMAND = re.compile(r"[a-z][a-z_:-]*|[/~][\w./-]+")


def description(comments: Sequence[str]) -> list[str]:
    """Of the comment lines right above a job, the last paragraph, unless a legend or a disabled line follows it."""
    paragraph: list[str] = []
    has_ended = False
    for text in comments:
        if _LEGEND.match(text) or _DISABLED_LINE.match(text):
            paragraph = []
        elif not slug(text):
            has_ended = True
        else:
            paragraph = [] if has_ended else paragraph
            paragraph.append(_TOOL.sub("", text))
            has_ended = False
    return paragraph


def wanted_name(entry: Entry, described: Sequence[str]) -> str:
    final = _FINAL_COMMENT.search(entry.command)
    sources = [*described[:1], final[1] if final else "", _subject(entry.command)]
    return next(filter(None, map(slug, sources)), "job")


def is_all_in_name(text: str) -> bool:
    return slug(text) == "-".join(_words(text))


def unique_names(wanted: Sequence[tuple[str, Entry]]) -> Iterator[str]:
    """Lines that want the same name get a suffix from their own text, so moving them does not swap their histories."""
    counts = Counter(name for name, _ in wanted)
    given: Counter[str] = Counter()
    for name, entry in wanted:
        digest = hashlib.sha256("\n".join(entry).encode()).hexdigest()[:4]
        chosen = f"{name}-{digest}" if counts[name] > 1 else name
        given[chosen] += 1
        yield chosen if given[chosen] == 1 else f"{chosen}.{given[chosen]}"  # No slug has a dot.


def slug(text: str) -> str:
    return "-".join(_words(text)[:_WORD_LIMIT])[:_LENGTH_LIMIT].rstrip("-")


def _words(text: str) -> list[str]:
    # Many scripts write their vowels as marks, which \w does not match.
    letters = unicodedata.normalize("NFC", text.lower().replace("'", ""))
    runs = groupby(letters, lambda letter: unicodedata.category(letter)[0] in "LMN")
    return [word for is_word, run in runs if is_word and any(map(str.isalnum, word := "".join(run)))]


def _subject(command: str) -> str:
    """The first program that does the work, with its subcommand or path. Other arguments may be passwords."""
    for part in re.split(r"&&|[|;]", re.sub(r"\$\([^()]*\)|`[^`]*`", "", command)):
        words = (word.strip("'\"()") for word in part.split())
        for word in words:
            program = PurePosixPath(word)
            if _GUARDS.fullmatch(program.name or word):
                break
            if word and not (_WRAPPERS.fullmatch(program.name) or _NOT_A_PROGRAM.fullmatch(word)):
                argument = next(words, "")
                if program.name == "run-parts":  # Only its folder tells the lines of /etc/crontab apart.
                    argument = next((each for each in (argument, *words) if each.startswith("/")), "")
                return f"{program.stem} {PurePosixPath(argument).name if _SUBCOMMAND.fullmatch(argument) else ''}"
    return ""
