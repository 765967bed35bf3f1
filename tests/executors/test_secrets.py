from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from steadybeat import Executor
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.testing import run_executor
from tests.support.bodies_in_process import execute


class Counting(Executor):
    class Settings(BaseModel):
        count: int


def test_a_long_secret_that_does_not_fit_its_setting_is_not_shown_in_part(monkeypatch):
    monkeypatch.setenv("STEADYBEAT_SECRET_API", "swordfish" * 9)
    outcome = execute(Counting, {"count": "${secret:API}"})
    assert "whole number" in outcome.error
    assert "swordfish" not in outcome.error


def test_a_secret_that_became_a_number_is_masked_in_the_output(monkeypatch):
    class Echo(Counting):
        def do_execute(self, run):
            return [run.settings.count, 7]

    monkeypatch.setenv("STEADYBEAT_SECRET_PIN", "4815")
    assert execute(Echo, {"count": "${secret:PIN}"}).output == ["********", 7]


@pytest.mark.parametrize(("secret", "status"), [('sword"fish', "failed"), ("1", "succeeded")])
def test_an_item_must_not_carry_a_secret_into_the_database(secret, status, monkeypatch):
    class Passing(Executor):
        type = "passing"

        def do_execute(self, run):
            run.map("pages", [{"url": f"/page/1?key={run.settings['key']}"}])

        def pages(self, run, item):
            pass

    monkeypatch.setenv("STEADYBEAT_SECRET_API", secret)
    result = run_executor(Passing, {"key": "${secret:API}"})
    assert result.status == status
    assert ("holds the value of ${secret:API}" in result.reason) == (status == "failed")


@pytest.mark.parametrize("text", ["${secret:my-token}", "${secret: KEY}", "${SECRET:KEY}", "${secrets:KEY}"])
def test_a_misspelt_reference_is_refused_but_shell_syntax_is_not(text):
    job = {"name": "job", "executor": "noop", "schedule": "manual"}
    parse_job(job | {"settings": {"script": "${secret:API} ${secret:-none} ${SECRET:0:4}"}})
    with pytest.raises(InvalidJobError, match="is not a reference"):
        parse_job(job | {"settings": {"token": text}})


def test_a_job_cannot_refer_to_the_consoles_signing_key(monkeypatch):
    monkeypatch.setenv("STEADYBEAT_SECRET_KEY", "7")
    assert "give the job's secret another name" in execute(Counting, {"count": "${secret:KEY}"}).reason


@dataclass
class Login:
    password: SecretStr


def test_secret_settings_of_any_type_and_in_any_container_reach_the_body_and_are_masked():
    seen = []

    class Revealing(Executor):
        type = "revealing"

        class Settings(BaseModel):
            login: Login
            keys: frozenset[SecretStr]
            token: Secret[str]
            salt: SecretBytes

        def do_execute(self, run):
            secrets = [run.settings.login.password, *run.settings.keys, run.settings.token, run.settings.salt]
            seen.extend(secret.get_secret_value() for secret in secrets)
            return seen

    settings = Revealing.Settings(login={"password": "one"}, keys=["two"], token="three", salt="four")
    assert run_executor(Revealing, settings).output == ["********"] * 4
    assert seen == ["one", "two", "three", b"four"]
