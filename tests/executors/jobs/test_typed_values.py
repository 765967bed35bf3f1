"""Settings as people type them, and what they are told about those that do not fit."""

from datetime import date, timedelta
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, HttpUrl, SecretStr

from steadybeat import Executor
from steadybeat.executors.jobs import parameters
from steadybeat.executors.jobs.files import read_job_files
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.registry import registry
from steadybeat.testing import run_executor


class Window(BaseModel):
    kind: Literal["window"] = "window"
    length: timedelta | None = None


class Point(BaseModel):
    kind: Literal["point"]


class Digest(Executor):
    type = "digest"

    class Settings(BaseModel):
        wait: timedelta = timedelta(minutes=1)
        windows: list[Annotated[Window | Point, Field(discriminator="kind")]] = []
        to: list[str] = []
        ids: set[int] = set()
        size: int | list[int] | Literal["all"] = 1
        code: str = Field("AB", pattern=r"^[A-Z]{2}$", examples=["DE"])
        codes: list[Annotated[str, Field(pattern="^[A-Z]+$", description="Capitals.")]] = []
        zip: str = Field("1", pattern="^[0-9]+$")
        day: date | None = None
        page: HttpUrl | None = None
        key: SecretStr | None = Field(None, min_length=8)

    def do_execute(self, run):
        return [run.settings.wait.total_seconds(), *(each.length.total_seconds() for each in run.settings.windows)]


@pytest.fixture(autouse=True)
def digest(monkeypatch):
    monkeypatch.setitem(registry.executors, "digest", Digest)


def read(tmp_path, settings):
    (path := tmp_path / "jobs.yaml").write_text(
        f"jobs:\n- name: j\n  executor: digest\n  schedule: manual\n  settings:\n    {settings}"
    )
    return read_job_files([path])[0]


def test_timedelta_takes_a_duration_at_any_depth(tmp_path):
    [spec] = read(tmp_path, "{wait: 30s, windows: [{kind: window, length: 1h30m}]}").specs
    assert spec.settings["wait"] == "30s"
    assert run_executor(Digest, settings=spec.settings).output == [30, 5400]
    assert parameters.checked("j", "digest", {}, parameters.from_texts("j", "digest", {"wait": "5m"})) == {"wait": "5m"}


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("to", "a@x, b@x", ["a@x", "b@x"]),
        ("to", "a@x", ["a@x"]),
        ("to", '"Doe, Jo",\n\n007\n', ["Doe, Jo", "007"]),
        ("to", "a@x, b@x\n#ops", ["a@x", "b@x", "#ops"]),
        ("to", "- Doe, Jo\n- b", ["Doe, Jo", "b"]),
        ("to", '"Doe, Jo", it\'s, #ops', ["Doe, Jo", "it's", "#ops"]),
        ("to", "- #ops\n- 'a: b'\n- c: d\n- @e", ["#ops", "a: b", "c: d", "@e"]),
        ("to", '["a,b"]', ["a,b"]),
        ("ids", "-1,2", [-1, 2]),
    ],
)
def test_list_is_read_as_it_is_typed(name, text, value):
    assert parameters.from_texts("j", "digest", {name: text}) == {name: value}


def test_item_that_yaml_takes_for_a_comment_is_not_saved_as_an_empty_text(tmp_path):
    [problem] = read(tmp_path, "to:\n    - #ops").problems
    assert (problem.line, problem.message) == (
        7,
        "this item is empty, since # starts a comment; put it in quotes, or remove it",
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wait": "soon"}, "wait: must be a duration, such as 30s, 10m or 1h30m"),
        ({"size": "many"}, "size: must be a whole number, or a list, such as [a, b], or 'all'"),
        ({"size": ["x"]}, "size.0: must be a whole number"),
        ({"windows": [{"kind": "window", "length": []}]}, "windows.0.length: must be a duration"),
        ({"windows": [{"kind": "x"}]}, "windows.0: its 'kind' must be one of 'window', 'point'"),
        ({"code": "x"}, "code: is not in the form that is expected here, such as DE"),
        ({"codes": ["x"]}, "codes.0: is not in the form that is expected here (Capitals)"),
        ({"zip": "x"}, "zip: is not in the form that is expected here"),
        ({"day": "May"}, "day: must be a date, such as 2030-01-31"),
        ({"page": "x"}, "page: must be a URL, such as https://example.com/path"),
        ({"key": "short"}, "key: must have at least 8 characters"),
    ],
)
def test_error_is_in_plain_words(settings, message):
    with pytest.raises(InvalidJobError) as refusal:
        parse_job({"name": "j", "executor": "digest", "schedule": "manual", "settings": settings})
    [problem] = refusal.value.problems
    assert problem.message.startswith(f"settings.{message}")


def test_queue_name_is_explained_without_its_pattern():
    with pytest.raises(InvalidJobError, match=r"up to 200 letters, digits and the signs _ \. : @ -\)$"):
        parse_job({"name": "j", "executor": "noop", "schedule": "manual", "queue": "a b"})
