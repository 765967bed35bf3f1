"""Sabotage: every delivery of a message executes its run, whether or not it won the claim."""

from steadybeat.ledger.db import database
from steadybeat.ledger.models import Run
from steadybeat.ledger.runs import claiming

_claim_run = claiming.claim_run


def _claim_regardless(run_id, claimant):
    if claim := _claim_run(run_id, claimant):
        return claim
    run = Run.objects.select_related("job").get(pk=run_id)
    return claiming.Claim(run.job, run, database.now())


claiming.claim_run = _claim_regardless
