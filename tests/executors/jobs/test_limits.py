from datetime import timedelta

import pytest
from pydantic import BaseModel

from steadybeat import Executor
from steadybeat.executors.jobs.policy import Policy
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.registry import registry


class Fetch(Executor):
    type = "limited-fetch"

    class Settings(BaseModel):
        url: str = ""
        method: str = "GET"

    def do_execute(self, run):
        pass


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(registry.executors, Fetch.type, Fetch)


def job(**policies):
    return parse_job({"name": "j", "executor": "limited-fetch", "schedule": "manual"} | policies)


@pytest.mark.parametrize(
    ("key", "given", "written"),
    [
        ("concurrency", "20", 20),
        ("concurrency", {"limit": 3}, 3),
        ("concurrency", {"limit": 2, "per": "url"}, {"limit": 2, "per": "url"}),
        ("rate", "100 / minute", "100/m"),
        ("rate", "5/90s", "5/1m30s"),
        ("rate", {"limit": "1/1h", "per": "url"}, {"limit": "1/h", "per": "url"}),
        ("locks", "b, a", ["b", "a"]),
        ("locks", {"a": 1}, ["a"]),
        ("locks", {"bank": "5"}, {"bank": 5}),
        ("locks", ["books", {"bank": 5}], {"books": 1, "bank": 5}),
    ],
)
def test_limit_is_written_in_its_shortest_form_and_reads_back(key, given, written):
    spec = job(**{key: given})
    assert spec.as_data()[key] == written
    assert getattr(Policy.model_validate_json(spec.model_dump_json(include={key})), key) == getattr(spec, key)


def test_policy_says_what_its_limits_count():
    spec = job(concurrency={"limit": 2, "per": "url"}, rate={"limit": "5/10s", "per": "method"}, locks=["a"])
    assert (spec.runs_side_by_side, spec.limited_per, spec.lock_sizes) == (True, ("method", "url"), {"a": 1})
    assert (spec.rate.starts, spec.rate.period) == (5, timedelta(seconds=10))
    assert not job(rate="1/s").runs_side_by_side


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ({"concurrency": 0}, 'concurrency "0": must be at least 1'),
        ({"concurrency": True}, "must be a whole number"),
        ({"concurrency": {"per": "url"}}, "concurrency.limit is required"),
        ({"concurrency": {"limit": 1, "by": "url"}}, 'unknown key "concurrency.by"'),
        ({"concurrency": {"limit": 1, "per": "urll"}}, 'the executor has no such setting; did you mean "url"?'),
        ({"concurrency": 2, "schedule": "delay 5s"}, "concurrency: a second-delay job never overlaps itself"),
        ({"rate": 100}, 'rate "100": must be a number of starts and a period, such as "50/s"'),
        ({"rate": "1/fortnight"}, "must be a number of starts and a period"),
        ({"rate": {"limit": "0/s"}}, 'rate.limit "0/s": must allow from 1 to 1,000,000 starts'),
        ({"rate": "1/0s"}, "the period must be from 0.1s to 366 days"),
        ({"locks": {"bank": 0}}, 'locks.bank "0": must be at least 1'),
        ({"locks": ["a\tb"]}, "must not hold line breaks"),
    ],
)
def test_bad_limit_is_refused_with_its_cause(policies, message):
    with pytest.raises(InvalidJobError) as refusal:
        job(**policies)
    assert message in str(refusal.value)
    assert len(refusal.value.problems) == 1
