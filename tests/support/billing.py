"""An executor with settings of many kinds, for the tests of parameters."""

import pytest
from pydantic import BaseModel, SecretStr

from steadybeat import Executor
from steadybeat.console.executors import load_executors
from steadybeat.executors.registry import registry


class Bill(Executor):
    type = "bill"

    class Settings(BaseModel):
        customer: int
        zip: str = ""
        tags: list[str] = []
        dry_run: bool = False
        host: str = "bank.example"
        pin: SecretStr | None = None

    def do_execute(self, run):
        return run.settings.model_dump(exclude={"pin"})


@pytest.fixture
def bill(db, monkeypatch):
    load_executors()
    monkeypatch.setitem(registry.executors, Bill.type, Bill)
