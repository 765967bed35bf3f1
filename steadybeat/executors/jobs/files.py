"""Reads and validates job files, collecting every problem instead of stopping at the first."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from steadybeat.executors.crontab.syntax import advice_if_crontab
from steadybeat.executors.jobs.export import WITHHELD
from steadybeat.executors.jobs.fields import NAME_LIMIT
from steadybeat.executors.jobs.problems import InvalidJobError, Problem
from steadybeat.executors.jobs.restoring.exports import is_withheld, restore_export
from steadybeat.executors.jobs.schema import NULLS, shape_of
from steadybeat.executors.jobs.spec import JobSpec
from steadybeat.executors.jobs.steps import STEP_LIMIT, StepSpec
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.executors.jobs.workflows import intake
from steadybeat.executors.jobs.yaml_parser import Bare, Document, RepeatedKey, YamlError, read_documents
from steadybeat.executors.settings_models import settings_model
from steadybeat.executors.text import suggestion

SIZE_LIMIT = 50 * 1024 * 1024
_LAYOUT = 'a job file is a mapping with a list under "jobs:"; for no jobs at all, write "jobs: []"'


@dataclass(frozen=True)
class FileProblem(Problem):
    path: Path
    line: int | None = None

    def __str__(self) -> str:
        place = f', job "{self.job}"' if self.job else f", line {self.line}" if self.line else ""
        return f"{self.path}{place}: {self.message}"


@dataclass
class JobFile:
    path: Path
    specs: list[JobSpec] = field(default_factory=list)
    """The valid jobs."""
    problems: list[FileProblem] = field(default_factory=list)

    def add_problem(self, message: str, *, job: str = "", key: str = "", line: int | None = None) -> None:
        self.problems.append(FileProblem(job, key, message, self.path, line))


def read_job_files(
    paths: Iterable[Path],
    *,
    default_timezone: str = "UTC",
    stored_settings: Callable[[str], Any] = lambda name: None,
    stored_steps: Callable[[str], Mapping[str, StepSpec]] = lambda name: {},
) -> list[JobFile]:
    """Read each file once. Mistakes in a file go into its `problems` and are never raised.

    `stored_settings` and `stored_steps` give what a job has saved, from which an export's secrets are restored.
    """
    reader = _Reader(default_timezone, stored_settings, stored_steps)
    return [reader.read(path) for path in {path.resolve(): path for path in paths}.values()]


@dataclass
class _Reader:
    default_timezone: str
    stored_settings: Callable[[str], Any]
    stored_steps: Callable[[str], Mapping[str, StepSpec]]
    first_seen: dict[str, tuple[Path, int | None]] = field(default_factory=dict)

    def read(self, path: Path) -> JobFile:
        file = JobFile(path)
        try:
            with path.open("rb") as stream:
                content = stream.read(SIZE_LIMIT + 1)
            if len(content) > SIZE_LIMIT:
                file.add_problem("larger than the limit of 50 MB; split it into several files")
                return file
            if advice := advice_if_crontab(path, content):
                file.add_problem(advice)
                return file
            documents = [document for document in read_documents(content) if document.value != ""]
        except OSError as error:
            file.add_problem(f"cannot read it: {error.strerror}")
        except YamlError as error:
            file.add_problem(str(error), line=error.line)
        else:
            for document in documents or [Document()]:
                self._read_document(file, document)
        return file

    def _read_document(self, file: JobFile, document: Document) -> None:
        top = document.value if isinstance(document.value, dict) else {}
        for key in top:
            if key != "jobs" and not key.startswith("x-"):
                hint = suggestion(key, ["jobs"]) or '; the top level takes "jobs", and keys that start with "x-"'
                file.add_problem(f'unknown key "{key[:80]}"{hint}', key=key)
        entries = top.get("jobs")
        repeats_by_job = defaultdict(list)
        is_one_list = isinstance(entries, list) and all(key.path != ("jobs",) for key in document.repeated_keys)
        for repeat in document.repeated_keys:
            if is_one_list and repeat.path[0] == "jobs":
                repeats_by_job[repeat.path[1]].append(RepeatedKey(repeat.path[2:], repeat.line))
            else:
                file.add_problem(f'key "{_dotted(repeat)}" is given twice', line=repeat.line)
        if not isinstance(entries, list):
            file.add_problem(_LAYOUT, key="jobs")
            return
        for index, entry in enumerate(entries):
            line = document.item_lines.get(index)
            if isinstance(entry, dict):
                self._read_job(file, entry, line, repeats_by_job.get(index, []))
            else:
                file.add_problem("a job must be a mapping with a name, an executor and a schedule", line=line)

    def _read_job(self, file: JobFile, entry: dict[str, Any], line: int | None, repeats: list[RepeatedKey]) -> None:
        data = typed_definition(entry)
        name = data["name"].strip()[:NAME_LIMIT] if isinstance(data.get("name"), str) else ""
        errors = [(_dotted(key), f'key "{_dotted(key)}" is given twice, again on line {key.line}') for key in repeats]
        if name in self.first_seen:
            path, first_line = self.first_seen[name]
            first = f"line {first_line}" if path == file.path else f"line {first_line} of {path}"
            errors.append(("name", f"name: given to more than one job, on {first} and on line {line}"))
        elif name:
            self.first_seen[name] = (file.path, line)
        if is_withheld([data.get("settings"), data.get("steps")]):
            stored_steps = self.stored_steps(name) if "steps" in data else {}
            advice = "give the value, or a ${secret:NAME} reference"
            refused = restore_export(data, self.stored_settings(name) or {}, stored_steps)
            errors += [(key, f'{key} "{WITHHELD}": {why}; {advice}') for key, why in refused.items()]
        try:
            spec = parse_job(data, default_timezone=self.default_timezone)
            if not errors:
                file.specs.append(spec)
        except InvalidJobError as error:
            errors += [(problem.field, problem.message) for problem in error.problems]
        for key, message in errors:
            file.add_problem(message, job=name, key=key, line=line)


def typed_definition(entry: dict[str, Any], model: type[BaseModel] = JobSpec) -> dict[str, Any]:
    """A job or a step as YAML has it, with each unquoted value in the type of its field."""
    given = {key: value for key, value in entry.items() if not (isinstance(value, Bare) and value in NULLS)}
    executor = given.get("executor")
    settings = settings_model(executor.strip()) if isinstance(executor, str) else None
    graph = given.get("steps")
    if model is JobSpec and isinstance(graph, dict) and len(graph) <= STEP_LIMIT:
        given["steps"] = {
            name: typed_definition(step, StepSpec) if isinstance(step, dict) else step for name, step in graph.items()
        }
        if given.get("settings"):
            settings = intake.model_of_settings(intake.as_written(given["steps"]))
    return dict.fromkeys(entry) | {
        key: (shape_of(settings) if key == "settings" else shape_of(model).child(key)).typed(value)
        for key, value in given.items()
    }


def _dotted(key: RepeatedKey) -> str:
    return ".".join(map(str, key.path))
