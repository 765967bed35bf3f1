from pydantic import BaseModel

from steadybeat import Executor
from tests.support.bodies_in_process import execute


class Counting(Executor):
    class Settings(BaseModel):
        count: int


def test_a_long_secret_that_does_not_fit_its_setting_is_not_shown_in_part(monkeypatch):
    monkeypatch.setenv("STEADYBEAT_SECRET_KEY", "swordfish" * 9)
    outcome = execute(Counting, {"count": "${secret:KEY}"})
    assert "valid integer" in outcome.error
    assert "swordfish" not in outcome.error
