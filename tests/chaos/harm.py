"""The checker's part for the ninth promise."""

from tests.chaos.evidence import PRECISION, SLACK_SECONDS

HARM = "9: a body harms only its own run"


def harm(evidence):
    for body in evidence.bodies:
        if not (run := evidence.run_by_id.get(body.run)):
            continue
        if body.leftovers:
            yield HARM, f"{run} found {' and '.join(body.leftovers)} as an earlier body had left it"
        if evidence.was_stopped(run) and _outlived(evidence, run, body):
            yield HARM, f"{run} was stopped, and its {body.step} went on for {body.last_sign - run.finished:.3f} s"
        if body.step == "body" and run.pid not in (None, body.pid):
            yield HARM, f"{run} was claimed by the process {run.pid}, and executed by {body.pid}"


def _outlived(evidence, run, body):
    """A part that was lost in a frozen process cannot be stopped until that process is back."""
    if evidence.may_go_on(body):
        return evidence.calm(run.finished, body.last_sign) > SLACK_SECONDS
    return body.last_sign > run.finished + PRECISION
