"""Each kind of step, on a real worker."""

from tests.projects import flows
from tests.support import engine


def test_every_kind_of_body_reads_outputs_and_keeps_checkpoints(cluster):
    cluster.load(flows)
    after_seed = {
        "mapped": {"executor": "multiplies", "parts": {"retry": {"attempts": 2, "delay": "0s"}}},
        "retrying": {"executor": "celery:flows.retrying"},
        "replacing": {"executor": "celery:flows.replacing"},
        "huge": {"executor": "celery:flows.huge", "optional": True},
    }
    steps = {name: step | {"after": "seed"} for name, step in after_seed.items()}
    steps |= {"seed": {"executor": "gives", "settings": {"value": 7}}, "last": {"executor": "reads", "after": [*steps]}}
    engine.define(executor=None, steps=steps)
    engine.define("follower", "after job", "reads")
    cluster.start()
    run = cluster.wait_for_end(engine.run_now())
    assert run.output["last"]["outputs"] == {"seed": 7, "mapped": 28, "retrying": [7, True, 2], "replacing": 107}
    assert "over the limit of 256 KB" in engine.steps(run)["huge"].reason
    [follower] = cluster.wait_for_runs("follower", status="succeeded")
    assert follower.output == {"outputs": {"job": run.output}, "for": run.output["last"]["for"]}
