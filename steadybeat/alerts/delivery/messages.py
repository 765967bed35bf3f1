"""The wording of alerts."""

import re
import uuid
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from steadybeat.alerts.models import HARMLESS_RULES, SUCCESS_RULES, Alert, Rule
from steadybeat.config import text_option
from steadybeat.executors.text import shortened
from steadybeat.schedules import parse_zone

DIGEST_LINES = 15
DIGEST_OUTPUTS = 100
DIGEST_OUTPUT_CHARACTERS = 50_000
"""Shared equally by the outputs in a digest."""
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# Slack's <!channel>, Feishu's and Teams's <at>, Google Chat's <users/all>, and the common @name.
# For Slack, version 1 of Apprise also makes a mention of `!channel>` and `@U123>`.
_MENTIONS = re.compile(
    r"<(?=[!@#]|/?at\b|users/)|(?<![A-Za-z0-9])@(?=[\w*])|@(?=everyone|here|channel|room|all\b)"
    r"|[!@](?=[^\s|]+(?:>|\s*\|))",
    re.I,
)


class Message(NamedTuple):
    title: str
    body: str
    is_success: bool = False
    page: uuid.UUID | None = None
    """The pager's incident that this message opens or, with `is_success`, resolves."""
    link: str = ""
    """Where to read more. It is also in the body, where only what runs printed follows it."""


def compose(alerts: Sequence[Alert], page: uuid.UUID | None = None) -> Message:
    title, lines = _single(alerts[0]) if len(alerts) == 1 else _digest(alerts)
    link = _link(alerts[0] if len(alerts) == 1 else None)
    is_success = all(alert.rule in SUCCESS_RULES for alert in alerts)
    # The output goes last, since a service may cut a long message short.
    return Message(_escape_mentions(title), "\n".join([*lines, link, *_outputs(alerts)]), is_success, page, link)


def without_details(message: Message) -> Message:
    """For a service that rejects the text of an error, as a web firewall may when it contains SQL."""
    return message._replace(body=f"The channel refused this message with its details.\n{message.link}")


def line(alert: Alert) -> str:
    return plain(f"[{alert.rule}] {alert.subject}: {alert.summary}")


def plain(text: str) -> str:
    """Replace control characters, so that the text cannot control a terminal or inject a header."""
    return _CONTROLS.sub(" ", text)


def _escape_mentions(text: str) -> str:
    """Insert a zero-width space into each chat mention, so that it stays readable but notifies nobody."""
    return _MENTIONS.sub("\\g<0>\N{ZERO WIDTH SPACE}", plain(text))


def _single(alert: Alert) -> tuple[str, list[str]]:
    lines = [f"{'Job' if alert.job_id else 'Platform'}: {alert.subject}"]
    if alert.team:
        lines.append(f"Team: {alert.team}")
    if alert.slot:
        slot = alert.slot.astimezone(parse_zone(alert.timezone))
        lines.append(f"Slot: {slot:%Y-%m-%d %H:%M:%S} {alert.timezone}")
    lines.append(f"Error: {alert.summary}" if alert.rule in (Rule.FAILED, Rule.FAILING) else alert.summary)
    if alert.count and alert.rule not in HARMLESS_RULES:
        lines.append(f"Failures in a row: {alert.count:,}")
    step_links = [f"Step: {_address_of_run(alert.step_run_id)}"] if alert.step_run_id else []
    return f"[{alert.rule}] {alert.subject}", [*map(_escape_mentions, lines), *step_links]


def _digest(alerts: Sequence[Alert]) -> tuple[str, list[str]]:
    ordered = sorted(alerts, key=lambda alert: (alert.rule in (*SUCCESS_RULES, Rule.OUTPUT), alert.job_id is not None))
    counts = ", ".join(f"{count:,} {rule}" for rule, count in Counter(alert.rule for alert in ordered).items())
    lines = [_escape_mentions(shortened(line(alert), 250)) for alert in ordered[:DIGEST_LINES]]
    if rest := len(ordered) - len(lines):
        lines.append(f"... and {rest:,} more")
    return f"[digest] {len(alerts):,} alerts: {counts}", lines


def _outputs(alerts: Sequence[Alert]) -> list[str]:
    printing = [alert for alert in alerts if alert.printed]
    shown = printing[:DIGEST_OUTPUTS]
    lines = []
    for alert in shown:
        text = shortened(alert.printed or "", DIGEST_OUTPUT_CHARACTERS // len(shown))
        heading = "Output:" if len(alerts) == 1 else f"Output of {_escape_mentions(alert.subject)} ({_link(alert)}):"
        lines += ["", heading, *(_escape_mentions(_COLOURS.sub("", each).expandtabs()) for each in text.split("\n"))]
    if rest := len(printing) - len(shown):
        lines += ["", f"The output of {rest:,} more runs is in their logs."]
    return lines


def _link(alert: Alert | None) -> str:
    if alert and alert.run_id:
        return f"Run: {_address_of_run(alert.run_id)}"
    if base := _console():
        return f"See: {base}/jobs/{alert.job_id}/" if alert and alert.job_id else f"See: {base}/"
    return "See: steadybeat alerts"


def _address_of_run(run_id: uuid.UUID) -> str:
    return f"{base}/runs/{run_id}/" if (base := _console()) else f"steadybeat logs {run_id}"


def _console() -> str:
    return text_option("CONSOLE_URL").rstrip("/")
