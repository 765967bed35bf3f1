"""Job files as people write and save them."""

import re
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from steadybeat import Executor
from steadybeat.executors.jobs.export import WITHHELD, job_as_yaml
from steadybeat.executors.jobs.files import SIZE_LIMIT, read_job_files
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.registry import registry


class Login(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    user: str = ""
    password: SecretStr | None = Field(default=None, alias="pass")


class Typed(Executor):
    type = "typed"

    class Settings(BaseModel):
        text: str = ""
        maybe: str | None = None
        texts: list[str] = []
        flag: bool = False
        count: int = 0
        either: int | str = 0
        price: Decimal = Decimal(0)
        wait: timedelta = timedelta(0)
        country: Literal["no", "se"] = "se"
        anything: Any = None
        token: SecretStr | None = None
        logins: list[Login] = []
        headers: dict[str, SecretStr] = {}

    def do_execute(self, run):
        return None


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(registry.executors, "typed", Typed)


def read(content, **options):
    Path("jobs.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_job_files([Path("jobs.yaml")], **options)[0]


def specs(content, **options):
    file = read(content, **options)
    assert not file.problems
    return file.specs


def problems(content):
    return [str(problem) for problem in read(content).problems]


def job(*lines, executor="typed"):
    return "\n    ".join(["jobs:\n  - name: a", f"executor: {executor}", "schedule: manual", *lines])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_people_type_and_save_them(encoding, newline):
    text = """---
jobs:
  - name: 007
    description: Grüße
    executor: noop
    schedule: Every 15 Minutes
    between: [02:00, 18:30]
    start: 2040-01-31
    only_on: business days
    calendar: NO
    days_off: 2040-12-24
    enabled: no
    locks: 1.10
    timeout:
    retry: {attempts: 03, delay: 90}
  - {name: no, executor: noop, schedule: 0 2 * * MON-fri}
---
"""
    first, second = specs(text.replace("\n", newline).encode(encoding))

    assert (first.name, first.description, first.schedule) == ("007", "Grüße", "every 15m")
    assert (first.between, first.start, first.days_off) == (("02:00", "18:30"), "2040-01-31", (date(2040, 12, 24),))
    assert (first.calendar, first.enabled, first.locks, first.timeout) == ("NO", False, ("1.10",), None)
    assert (first.retry.attempts, first.retry.delay) == (3, timedelta(seconds=90))
    assert (second.name, second.schedule) == ("no", "0 2 * * MON-FRI")


@pytest.mark.parametrize("word", ["no", "007", "1.10", "18:30", "2027-01-31", "1e3", "true", "null", "0x1F"])
def test_a_text_setting_gets_what_was_typed(word):
    [spec] = specs(job("settings:", f"  text: {word}", f"  texts: [{word}]", "  logins:", f"  - user: {word}"))
    assert spec.settings == {"text": word, "texts": [word], "logins": [{"user": word}]}


@pytest.mark.parametrize(
    ("key", "word", "value"),
    [
        ("flag", "Yes", True),
        ("count", "010", 10),
        ("maybe", "~", None),
        ("maybe", "off", "off"),
        ("either", "7", 7),
        ("either", "007", "007"),
        ("price", "1.10", "1.10"),
        ("wait", "30", 30),
        ("country", "no", "no"),
        ("anything", "[no, 007, 18:30, 2027-01-31, .inf, '5']", ["no", "007", "18:30", "2027-01-31", ".inf", "5"]),
        ("anything", "[5, 1.5, 1e3, true, null]", [5, 1.5, 1000.0, True, None]),
    ],
)
def test_other_settings_get_the_type_of_their_field(key, word, value):
    [spec] = specs(job(f"settings: {{{key}: {word}}}"))
    assert repr(spec.settings[key]) == repr(value)


def test_anchors_and_merges_share_defaults():
    first, second = specs("""
x-slow: &slow {timeout: 1h, overlap: queue}
x-base: &base {executor: noop, schedule: manual, timeout: 1m}
jobs:
  - {name: a, timeout: 5m, <<: *base}
  - {<<: [*slow, *base], name: b}
""")
    assert (first.timeout, second.timeout, second.overlap) == (timedelta(minutes=5), timedelta(hours=1), "queue")


def test_every_error_of_every_job_is_reported_at_once():
    assert problems("""job: []
jobs:
  - {name: nightly, executor: nop, schedule: 0 25 * * *, timeuot: }
  - {name: twice, executor: typed, schedule: manual, settings: {count: 1, count: hunter2}}
  - {name: twice, executor: noop, schedule: manual}
  - {executor: noop, schedule: manual}
  - hello
""") == [
        'jobs.yaml: unknown key "job"; did you mean "jobs"?',
        'jobs.yaml, job "nightly": unknown key "timeuot"; did you mean "timeout"?',
        'jobs.yaml, job "nightly": schedule "0 25 * * *": hour 25 is outside 0-23',
        'jobs.yaml, job "nightly": no executor "nop"; did you mean "noop"?',
        'jobs.yaml, job "twice": key "settings.count" is given twice, again on line 4',
        'jobs.yaml, job "twice": settings.count: must be a whole number',
        'jobs.yaml, job "twice": name: given to more than one job, on line 4 and on line 5',
        "jobs.yaml, line 6: name is required",
        "jobs.yaml, line 7: a job must be a mapping with a name, an executor and a schedule",
    ]


_BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
_DEEP_BY_ALIAS = "x-0: &a0 []\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99))
_REFUSED = {
    "star": ("jobs:\n- schedule: */5 * * * * # often", "line 2: YAML needs quotes around text that starts with *"),
    "macro": ("jobs:\n- {schedule: @daily, name: a}", 'write schedule: "@daily"'),
    "tab": ("jobs:\n\t- name: a", "line 2: YAML does not allow tabs here; indent with spaces"),
    "no-break space": (job("timeout:\xa01m", "queue: a"), "line 5: a no-break space"),
    "fence": ("```yaml\njobs: []\n```", "remove the Markdown fence"),
    "reference": (job("settings: {token: ${secret:A}}"), "put the value in quotes"),
    "colon": (job("description: Note: this"), "put the value in quotes"),
    "empty": ("# nothing\n", 'write "jobs: []"'),
    "list": ("- name: a", 'a list under "jobs:"'),
    "two lists": ("jobs: []\njobs: []", 'line 2: key "jobs" is given twice'),
    "latin-1": (job("description: Grüße").encode("latin-1"), "save the file as UTF-8"),
    "tag": (job("settings: !!python/name:os.getcwd"), "tags are not supported"),
    "bomb": (_BOMB, "aliases expand to far more than the file holds"),
    "cycle": ("jobs: &a [*a]", "no anchor that ends above it"),
    "deep": ("jobs: " + "[" * 100_000, "nested more than 50 levels deep"),
    "deep by alias": (_DEEP_BY_ALIAS, "nested more than 50 levels deep"),
    "settings": (job(f"settings: {{text: {'x' * 66_000}}}"), "over the limit of 64 KB"),
    "withheld": (job(f"settings: {{token: {WITHHELD}}}"), "has no stored value to keep"),
}


@pytest.mark.parametrize(("content", "message"), _REFUSED.values(), ids=_REFUSED)
def test_a_faulty_file_gets_one_message_that_says_why(content, message):
    [problem] = problems(content)
    assert message in problem


def test_files_that_are_missing_or_too_large_are_refused():
    with Path("large.yaml").open("wb") as large:
        large.truncate(SIZE_LIMIT + 1)
    files = read_job_files([Path("large.yaml"), Path("missing.yaml")])
    assert [str(problem) for file in files for problem in file.problems] == [
        "large.yaml: larger than the limit of 50 MB; split it into several files",
        "missing.yaml: cannot read it: No such file or directory",
    ]


# A word could be one that marks a secret, which an export withholds.
_WORDLESS = st.text().filter(lambda text: not re.search("[a-z]{3}", text, re.IGNORECASE))
_TEXTS = _WORDLESS | st.text("\n \t01.e-:#x") | st.sampled_from(["no", "<<", "~", "1e3", "0o7", "=", "@daily"])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _TEXTS,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(_TEXTS, values, max_size=3),
    max_leaves=6,
)


def test_any_settings_survive_an_export():
    @settings(max_examples=60)
    @given(st.dictionaries(_TEXTS, _VALUES, max_size=3))
    def survives(values):
        common = {"executor": "noop", "schedule": "* * * * *", "settings": values}
        pair = [parse_job({"name": name, **common}) for name in ("null", "1.10")]
        assert specs("jobs:\n" + "".join(map(job_as_yaml, pair))) == pair

    survives()


def test_an_export_withholds_secrets_and_gets_them_back_from_the_stored_job():
    values = {
        "text": "${secret:PLAIN}",
        "token": "hunter1",
        "logins": [{"user": "ann", "pass": "hunter2"}, {"password": "hunter3"}],
        "headers": {"a": "Bearer ${secret:API}", "b": "hunter4:${secret:API}"},
    }
    spec = parse_job({"name": "a", "executor": "typed", "schedule": "manual", "settings": values})

    exported = job_as_yaml(spec)

    assert "hunter" not in exported
    assert all(text in exported for text in ("ann", "${secret:PLAIN}", "Bearer ${secret:API}"))
    assert specs(f"jobs:\n{exported}", stored_settings={"a": values}.get) == [spec]
    del registry.executors["typed"]
    assert "ann" not in job_as_yaml(spec)
