"""Says what became of each job that was paused, resumed or run."""

from collections.abc import Iterator

from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from steadybeat.console.ui import notices, wording
from steadybeat.ledger.bulk.jobs import Report
from steadybeat.ledger.models import Job


def announce(request: HttpRequest, verb: str, report: Report[Job], *, not_found: int) -> None:
    """`verb` is "run", "pause" or "resume". A job that is hidden from the user counts as `not_found`."""
    refusals = [_refusal(name, reason) for name, reason in report.refused.items()]
    if not_found:
        gone = ngettext(
            "%d job was not found, and may have been deleted.",
            "%d jobs were not found, and may have been deleted.",
            not_found,
        )
        refusals.append(gone % not_found)
    if len(report.done) + len(report.unchanged) + len(report.refused) + not_found > 1:
        summary = _counts(verb, len(report.done), len(report.unchanged), len(report.refused) + not_found)
        notices.add(request, summary, tone="good" if report.done and not refusals else "warn")
    elif report.done:
        notices.add(request, _done(verb) % f"“{next(iter(report.done))}”" + ".")
    elif report.unchanged:
        text = _("“%s” was paused already.") if verb == "pause" else _("“%s” was not paused.")
        notices.add(request, text % report.unchanged[0], tone="warn")
    if verb != "pause":
        notices.add_lines(request, _obstacles(verb, report), tone="warn")
    notices.add_lines(request, refusals, tone="bad")


def _done(verb: str) -> str:
    return {"run": _("Queued %s"), "pause": _("Paused %s"), "resume": _("Resumed %s")}[verb]


def _counts(verb: str, done: int, unchanged: int, refused: int) -> str:
    if not (unchanged or refused):
        return _done(verb) % (ngettext("%d job", "%d jobs", done) % done) + "."
    clauses = [_done(verb) % done]
    if unchanged and verb == "pause":
        clauses.append(ngettext("%d was paused already", "%d were paused already", unchanged) % unchanged)
    elif unchanged:
        clauses.append(ngettext("%d was not paused", "%d were not paused", unchanged) % unchanged)
    if refused:
        clauses.append(ngettext("%d was refused", "%d were refused", refused) % refused)
    return "; ".join(clauses) + "."


def _refusal(name: str, reason: str) -> str:
    """Most reasons name their job."""
    return wording.sentence(reason if f'"{name}"' in reason or f"“{name}”" in reason else f"“{name}”: {reason}")


def _obstacles(verb: str, report: Report[Job]) -> Iterator[str]:
    for name, job in report.done.items():
        if verb == "resume" and job.problem:
            yield wording.sentence(_("“%(job)s” still cannot run: %(reason)s") % {"job": name, "reason": job.problem})
        elif verb == "resume" and not (job.enabled or job.is_from_celery_beat):
            yield _("“%s” is still disabled.") % name
        elif job.on_hold:
            yield _("“%s” waits until its hold ends.") % name
