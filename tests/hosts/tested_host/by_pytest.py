import pytest

from tests.hosts.tested_host import scenarios


@pytest.mark.parametrize("scenario", scenarios.ALL)
def test_in_a_transaction(db, scenario):
    scenarios.play(scenario)


@pytest.mark.parametrize("scenario", scenarios.WITH_COMMITS)
def test_with_commits(transactional_db, scenario):
    scenarios.play(scenario)
