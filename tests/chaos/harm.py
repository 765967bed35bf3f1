"""The checker's part for the ninth promise."""

from tests.chaos.evidence import PRECISION

HARM = "9: a body harms only its own run"


def harm(evidence):
    for body in evidence.bodies:
        if not (run := evidence.run_by_id.get(body.run)):
            continue
        if body.leftovers:
            yield HARM, f"{run} found {' and '.join(body.leftovers)} as an earlier body had left it"
        if evidence.was_stopped(run) and body.last_sign > run.finished + PRECISION:
            yield HARM, f"{run} was stopped, and its {body.step} went on for {body.last_sign - run.finished:.3f} s"
        if body.step == "body" and run.pid not in (None, body.pid):
            yield HARM, f"{run} was claimed by the process {run.pid}, and executed by {body.pid}"
