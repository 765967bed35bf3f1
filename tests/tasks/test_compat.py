"""What Steadybeat takes from other packages: that it is declared, kept in one place, and checked at start-up."""

import ast
import re
import sys
import tomllib
from importlib import import_module
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from steadybeat.config import ConfigError
from steadybeat.tasks import compat
from steadybeat.tasks.compat import flower
from tests.support.cluster import ROOT

SOURCES = {path.relative_to(ROOT): ast.parse(path.read_text()) for path in ROOT.glob("steadybeat/**/*.py")}
OUTSIDE_COMPAT = {path: tree for path, tree in SOURCES.items() if path.parent.name != "compat"}

INTERNAL_MODULES = re.compile(
    r"billiard|flower|(celery|kombu)\b.*\._|celery\.(worker|apps|concurrency|fixups|platforms|bin\.base)\b"
    r"|celery\.app\.(trace|utils|defaults)\b"
)
PRIVATE_NAMES_OF_OTHERS = {
    "Python": (
        "_actions _actual_context _asdict _bootstrap _config _current_frames _data _default_context _event_loop_policy "
        "_exit _fields _find_and_load _get_running_loop _local _replace _resource_tracker _set_running_loop "
        "_threads"
    ),
    "Django": "_base_manager _called_from_command_line _default_manager _meta _state",
    "pydantic, which takes no other attributes on a model": "_call",
    "the builders of schedulers, which hide them from users": "_label _required_body",
    "urllib3": "_new_conn",
}


def imports_of(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def private_names_taken_from_others(tree):
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    own = {node.attr for node in attributes if isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")}
    own |= {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    return {node.attr for node in attributes if re.match("_[a-z]", node.attr)} - own


def test_internal_modules_of_celery_and_its_libraries_are_imported_in_compat_only():
    found = [(path, name) for path, tree in OUTSIDE_COMPAT.items() for name in imports_of(tree)]
    assert not [(str(path), name) for path, name in found if INTERNAL_MODULES.match(name)]


def test_private_attributes_of_celery_and_its_libraries_are_used_in_compat_only():
    allowed = set(" ".join(PRIVATE_NAMES_OF_OTHERS.values()).split())
    found = {str(path): private_names_taken_from_others(tree) - allowed for path, tree in OUTSIDE_COMPAT.items()}
    assert not {path: names for path, names in found.items() if names}


def test_private_methods_of_celery_and_flower_are_overridden_in_compat_only():
    for path, tree in OUTSIDE_COMPAT.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and node.bases:
                kind = getattr(import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__")), node.name)
                theirs = [base for base in kind.__mro__ if base.__module__.startswith(("celery", "billiard", "flower"))]
                overridden = {name for name in vars(kind) for base in theirs if name in vars(base)}
                assert not [name for name in overridden if re.match("_[a-z]", name)], kind


def test_every_private_name_in_compat_is_also_checked():
    for path in SOURCES.keys() - OUTSIDE_COMPAT.keys():
        texts = [node.value for node in ast.walk(SOURCES[path]) if isinstance(node, ast.Constant)]
        listed = set(re.findall(r"\w+", " ".join(map(str, texts))))
        assert not private_names_taken_from_others(SOURCES[path]) - listed, path


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *sum(project["optional-dependencies"].values(), [])]  # noqa: RUF017
    declared = {canonicalize_name(Requirement(each).name) for each in requirements}
    imported = {name.partition(".")[0] for tree in SOURCES.values() for name in imports_of(tree)}
    providers = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"steadybeat"}:
        assert declared & set(map(canonicalize_name, providers[module])), module


def test_the_installed_releases_have_all_that_is_needed():
    compat.check()
    flower.check()


@pytest.mark.parametrize(
    ("check", "module", "path"),
    [
        (compat.check, "billiard.common", "_should_have_exited"),
        (compat.check, "celery.worker.state", "active_requests"),
        (compat.check, "celery.concurrency.asynpool", "AsynPool._event_process_exit"),
        (compat.check, "celery.app.task", "Task._get_exec_options"),
        (flower.check, "flower.inspector", "Inspector._on_update"),
    ],
)
def test_a_release_that_lacks_a_name_is_refused_by_that_name(monkeypatch, check, module, path):
    import_module(module)
    check()
    monkeypatch.delattr(f"{module}.{path}")
    with pytest.raises(ConfigError, match=rf"^{module.partition('.')[0]} \d\S+ has no {module}.{path},"):
        check()


def test_a_release_whose_instances_lack_an_attribute_is_refused(monkeypatch):
    monkeypatch.setattr("billiard.pool.Worker", type("Worker", (), {"outq": None, "initargs": ()}))
    with pytest.raises(ConfigError, match=r"has no billiard\.pool\.Worker\.on_ready_counter,"):
        compat.check()
