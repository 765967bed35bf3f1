"""Which characters names may hold."""

# ruff: noqa: RUF001

import json

import pytest

from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.labels import parse_label
from tests.support import engine
from tests.support.api import Api, as_a_host, job_path
from tests.support.commands import job_file, steadybeat

ENGLAND = "🏴\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f"
ORDINARY = ["日次\u3000集計", "گزارش\u200cها", "a\xa0b", "👩\u200d💻", ENGLAND, "\U0001fa77", "דוח\u200f 7"]
REFUSED = ["a\nb", "a\tb", "a\u2028b", "a\u202eb", "a\u2066b", "a\u200bb", "a\U000e0067", "\u200c\u200d", "\u3164"]


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_writing_is_taken_wherever_a_name_is_given_or_looked_up(db, tmp_path, name):
    steadybeat("apply", job_file(tmp_path / "jobs.json", name, team=name, tags=[name]), "--owner", name)
    assert engine.define("next", f"after {name}").follows == name
    engine.define("flow", executor=None, steps={name: {"wait_for": {"job": name}, "timeout": "1h"}})
    steadybeat("token", "create", name, "--role", "viewer", "--job", name)
    assert name in steadybeat("runs", name).stdout
    listed = steadybeat("jobs", "--team", name, "--tag", name, "--search", name, "--json")
    assert [job["name"] for job in json.loads(listed.stdout)] == [name]
    with as_a_host():
        assert Api("viewer").get(job_path(name))["name"] == name


@pytest.mark.parametrize("name", REFUSED)
def test_breaks_overrides_and_invisible_names_are_refused(db, name):
    for fields in ({"name": name}, {"schedule": f"after {name}"}):
        with pytest.raises(InvalidJobError):
            engine.define(**fields)
    with pytest.raises(ValueError, match="invisible"):
        parse_label(name)
