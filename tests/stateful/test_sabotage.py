"""The test can fail: each of these takes a mechanism out of the ledger."""

import pytest

from steadybeat.ledger.limits import semaphores
from steadybeat.ledger.runs import gate
from steadybeat.ledger.slots import pauses


@pytest.mark.parametrize(
    ("owner", "name", "result", "finding"),
    [
        (gate, "_lacks_places", None, "exceeded|overlapped"),
        (pauses, "_record", None, "a slot has neither a run nor a record"),
        (semaphores, "remove_all", None, "a place is taken by a run that does not know of it"),
    ],
    ids=["limits", "record of a pause", "freeing places"],
)
def test_a_missing_mechanism_is_noticed(explore, monkeypatch, owner, name, result, finding):
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: result)
    with pytest.raises(AssertionError, match=finding):
        explore(60)
