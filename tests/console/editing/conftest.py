import pytest

from steadybeat.executors.registry import registry
from tests.support.console import client_for
from tests.support.editor import Mailing


@pytest.fixture
def client(db, monkeypatch):
    monkeypatch.setitem(registry.executors, "mailing", Mailing)
    return client_for("admin")
