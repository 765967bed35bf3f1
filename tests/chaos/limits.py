"""The checker's part for the thirteenth promise.

A place that a dead holder keeps shows under other promises: as a run that waits, and as a place held at the end.
"""

from tests.chaos.evidence import PRECISION, grouped

LIMIT = "13: a limit is never exceeded"


def limits(evidence):
    under = grouped(
        (
            (limit, body)
            for body in sorted(evidence.bodies, key=lambda body: body.start)
            if (job := evidence.job_by_name.get(body.job)) and body.run in evidence.run_by_id
            for limit in job.limits
            if not limit.per or getattr(body, limit.per) is not None
        ),
        lambda pair: (pair[0], pair[0].per and getattr(pair[1], pair[0].per)),
    )
    for (limit, value), pairs in under.items():
        check = _too_often if limit.period else _too_many
        for runs in check(evidence, limit, [body for _, body in pairs]):
            among = f" for the {limit.per} {value}" if limit.per else ""
            yield LIMIT, f"{limit.name} is {limit.size}{among}, and was exceeded by {', '.join(map(str, runs))}"


def _too_many(evidence, limit, bodies):
    going = []
    for body in bodies:
        if not evidence.may_go_on(body):
            going = [*(earlier for earlier in going if earlier.last_sign > body.start), body]
            if len(going) > limit.size:
                yield [evidence.run_by_id[each.run] for each in going]


def _too_often(evidence, limit, bodies):
    """A run was let through between its recorded start and its body's, which may be far apart in a frozen process."""
    for first in range(len(bodies) - limit.size):
        in_a_row = bodies[first : first + limit.size + 1]
        runs = [evidence.run_by_id[body.run] for body in in_a_row]
        if in_a_row[-1].start - min(run.started or 0 for run in runs) < limit.period - PRECISION:
            yield runs
