import pytest

from tests.hosts.tested_host import scenarios

each_scenario = pytest.mark.parametrize("scenario", scenarios.ALL)


@each_scenario
def test_in_a_transaction(db, scenario):
    scenarios.play(scenario)


@each_scenario
def test_with_commits(transactional_db, scenario):
    scenarios.play(scenario)
