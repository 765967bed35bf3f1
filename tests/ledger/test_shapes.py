"""One shape gives the commands' JSON and the API's."""

import json

from steadybeat.ledger import shapes
from steadybeat.ledger.models import Run
from tests.support import engine


def test_a_run_is_plain_json_that_matches_its_schema(clock):
    job = engine.define()
    engine.execute(engine.run_now(), output="")

    data = shapes.run_data(Run.objects.get(), job)

    assert json.loads(json.dumps(data)) == data == shapes.Run.model_validate(data).model_dump(mode="json")
    assert list(data)[:3] == ["id", "job", "status"]
    assert (data["error"], data["output"], data["levels"]) == (None, "", [])
