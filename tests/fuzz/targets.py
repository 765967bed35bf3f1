"""Each target gives one parser any bytes, and uses the result. It may raise only if the product has a fault."""

import json
import re
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import yaml

from steadybeat.cli.crontab import guards, writing
from steadybeat.cli.crontab.conversion import Conversion, TooLargeError, Verdict
from steadybeat.executors import builtin
from steadybeat.executors.builtin import external
from steadybeat.executors.crontab import syntax
from steadybeat.executors.jobs.export import WITHHELD, as_yaml, job_as_yaml
from steadybeat.executors.jobs.files import read_job_files
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.jobs.yaml_parser import YamlError, read_documents
from steadybeat.executors.loading import register_executors
from steadybeat.schedules import ScheduleError, Timetable, format_duration, parse_duration

SEEDS = yaml.safe_load(Path(__file__).with_name("seeds.yaml").read_text(encoding="utf-8"))
NOW = datetime(2027, 3, 27, 12, tzinfo=UTC)  # The day before Europe's clocks change.
# Validation turns any ValueError into a message, also one that was not written for a user.
_PYTHONS_WORDS = re.compile(
    r"raised \w+Error|invalid literal|integer string conversion|codec can|could not convert|to unpack"
)

register_executors([builtin, external])


def durations(data):
    try:
        duration = parse_duration(data.decode(errors="surrogateescape"))
    except ScheduleError:
        return
    assert parse_duration(format_duration(duration)) == duration == parse_duration(duration)


def schedules(data):
    """The first line is the schedule. Further lines are a zone, a calendar, a start and the words of only_on."""
    text, *lines = data.decode(errors="surrogateescape").split("\n")
    options = {key: line or None for key, line in zip(("timezone", "calendar", "start"), lines, strict=False)}
    options |= {"only_on": tuple(lines[3:]), "seed": "job"}
    try:
        timetable = Timetable.build(text, **options)
    except ScheduleError:
        return
    again = Timetable.build(timetable.text, **options | {"timezone": timetable.zone.key})
    assert (again.text, _slots_of(again)) == (timetable.text, _slots_of(timetable))


def job_files(data):
    with suppress(YamlError):
        read_documents(data, from_form=True)
    file = _read(data)
    for spec in file.specs:
        _slots_of(spec.timetable)
        assert parse_job(json.loads(json.dumps(spec.as_data(), allow_nan=False).encode())) == spec
        if WITHHELD not in (exported := job_as_yaml(spec)):
            assert _read(f"jobs:\n{exported}".encode()).specs == [spec]
        assert _read(as_yaml({"jobs": [spec.as_data()]}).encode()).specs == [spec]


def crontabs(data):
    """It is read as a system crontab if it names root."""
    conversion = Conversion(system=b" root " in data, user="root", timezone="Europe/Berlin")
    try:
        conversion.read(data)
    except TooLargeError:
        return
    file = _read(writing.job_file(conversion, origin_of_zone="").encode())
    assert not file.problems
    for job, spec in zip(conversion.jobs, file.specs, strict=True):
        assert spec.settings.items() >= (job.settings | {"env": job.env}).items()
        line = guards.rewritten(job.entry.command, "/bin/bash").line
        assert guards.rewritten(line, "/bin/bash").line == line
    lines = [syntax.parse_line(text, system=conversion.system) for text in syntax.split_lines(data)]
    left_out = {remark.line for remark in conversion.remarks if remark.verdict is Verdict.LEFT_OUT}
    expected = [line for at, line in enumerate(lines, 1) if at not in left_out and isinstance(line, syntax.Entry)]
    assert [job.entry for job in conversion.jobs] == expected


def _read(content):
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        [read] = read_job_files([Path(file.name)])
    for problem in read.problems:
        ours, _, _ = str(problem).partition("is not valid Python:")  # Python's words are the right ones for a script.
        assert not (found := _PYTHONS_WORDS.search(ours)) or found[0].encode() in content, str(problem)
    return read


def _slots_of(timetable):
    assert timetable.describe()
    timetable.unix_crontab(NOW)
    with suppress(ScheduleError):
        timetable.check_fires(NOW)
    slots = [slot.astimezone(UTC) for slot in timetable.upcoming(NOW, 3)]
    assert all(earlier < later for earlier, later in pairwise([NOW, *slots]))
    if slots and timetable.delay is None and timetable.next_after(NOW, NOW) and slots[-1] < NOW + timedelta(days=1500):
        assert timetable.stretch(slots[0], slots[-1], NOW).count == len(slots)
    return slots


TARGETS = {target.__name__: target for target in (durations, schedules, job_files, crontabs)}
