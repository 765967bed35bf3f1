"""The fuzzer's targets on its seeds, and inputs that are longer than it tries."""

import pytest
import yaml

from steadybeat.cli.crontab.conversion import Conversion, Verdict
from steadybeat.executors.jobs.export import as_yaml, job_as_yaml
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.validation.parsing import parse_job
from tests.fuzz.targets import SEEDS, TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_seed_gives_a_result_or_a_clear_error(name):
    for seed in SEEDS[name]:
        TARGETS[name](seed.encode())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shards": "9" * 5000}, "must be a count"),
        ({"between": f"9{' ' * 1_000_000}5"}, "must be two times"),
        ({"settings": {"shell": "echo ${secret:A}" + "$(" * 5000}}, "nested too deeply"),
        ({"settings": {"python": "'${secret:A}'" + "+1" * 20_000}}, "nested too deeply"),
        ({"settings": {"python": "-" * 20_000 + "'${secret:A}'"}}, "nested too deeply"),
        ({"settings": {"python": "'${secret:A}', " + "9" * 5000}}, r"a number has too many digits \(line 1\)"),
        ({"settings": {"python": f"eval('${{secret:A}}' + str([0x{'f' * 5000}]))"}}, r"in code for eval\(\)"),
        ({"settings": {"shell": "timeout 1 " * 5000 + "${secret:A}"}}, "the name of a command"),
        ({"settings": {"shell": "env " + "nice " * 10_000 + "perl -e ${secret:A}"}}, "in code for perl"),
    ],
)
def test_a_very_long_value_gets_a_clear_error(keys, message):
    with pytest.raises(InvalidJobError, match=message):
        parse_job({"name": "a", "executor": "command", "schedule": "manual"} | keys)


@pytest.mark.parametrize("length", [1000, 1001, 4000])
def test_a_crontabs_variable_with_a_very_long_name_is_converted_or_refused_with_its_line(length):
    crontab = f"{'A' * length}=x\n@daily a\n{'B' * length}=y\n@daily b\n".encode()
    TARGETS["crontabs"](crontab)
    conversion = Conversion(system=False, user="root", timezone="UTC")
    conversion.read(crontab)
    refused = [(remark.line, remark.reason) for remark in conversion.remarks if remark.verdict is Verdict.LEFT_OUT]
    assert refused == [(line, "a variable's name has at most 1,000 characters") for line in (1, 3) if length > 1000]


def test_a_job_with_a_very_long_key_is_exported_and_read_back():
    settings = {"args": ["a"], "env": {"A" * 4000: "x"}}
    job = parse_job({"name": "a", "executor": "command", "schedule": "manual", "settings": settings})
    TARGETS["job_files"](as_yaml({"jobs": [job.as_data()]}).encode())
    assert yaml.safe_load(job_as_yaml(job))[0]["settings"]["env"].keys() == settings["env"].keys()
