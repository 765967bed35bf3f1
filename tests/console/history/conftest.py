import pytest

from tests.support.api import as_a_host


@pytest.fixture(autouse=True)
def _in_a_host():
    with as_a_host():
        yield
