"""Pruning retires the jobs that were deleted from a file, and never another file's."""

import logging
import os
import re
import shlex
import shutil
import socket
from pathlib import Path

import pytest

from steadybeat.cli.commands import up
from steadybeat.executors.jobs.validation.parsing import parse_job
from steadybeat.ledger.jobs import saving
from steadybeat.ledger.models import Job, Origin
from tests.support.commands import job_file, steadybeat


@pytest.fixture(autouse=True)
def _in_a_folder(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def live():
    return sorted(Job.objects.filter(retired_at=None).values_list("name", flat=True))


def prune(*arguments):
    steadybeat("apply", "--prune", *arguments)
    return live()


def refused(path):
    """The arguments that the refusal offers: for the same file, and for another."""
    before = list(Job.objects.values())
    message = steadybeat("apply", "--prune", path, status=1).stderr
    assert steadybeat("apply", "--prune", "--dry-run", path, status=1).stderr == message
    assert list(Job.objects.values()) == before
    return [shlex.split(offer) for offer in re.findall('"steadybeat apply --prune (.*?)"', message)]


def store_as_released(*names, owner="jobs.yaml"):
    specs = [parse_job({"name": name, "executor": "noop", "schedule": "@daily"}) for name in names]
    saving.save_jobs(specs, origin=Origin.FILE, owner=owner, actor="test")


@pytest.mark.every_database
def test_files_of_one_name_prune_only_their_own_jobs(monkeypatch):
    steadybeat("apply", job_file("a/jobs.yaml", "a1", "a2"))
    assert prune(job_file("b/jobs.yaml", "b1", "b2")) == ["a1", "a2", "b1", "b2"]
    monkeypatch.chdir("b")
    assert prune(job_file("jobs.yaml", "b3")) == ["a1", "a2", "b3"]
    for _ in range(2):
        assert prune(job_file("jobs.yaml")) == ["a1", "a2"]
    assert prune(job_file("../a/jobs.yaml", "a1")) == ["a1"]


def test_files_applied_together_stay_apart_and_a_job_may_move_between_them():
    prune(job_file("a/jobs.yaml", "a1", "mover"), job_file("b/jobs.yaml", "b1"))
    assert prune(job_file("a/jobs.yaml", "a1"), job_file("b/jobs.yaml", "b1", "mover")) == ["a1", "b1", "mover"]
    assert prune("a/jobs.yaml") == ["a1", "b1", "mover"]
    assert prune(job_file("b/jobs.yaml", "b1")) == ["a1", "b1"]


def test_a_job_that_moves_to_a_new_file_does_not_make_that_the_old_one():
    prune(job_file("a/jobs.yaml", "a1", "mover"))
    job_file("a/jobs.yaml", "a1")
    _, another = refused(job_file("b/jobs.yaml", "mover"))
    assert prune(*another) == prune("b/jobs.yaml") == prune("a/jobs.yaml") == ["a1", "mover"]


def test_a_link_and_a_changed_config_map_are_the_same_file():
    def mount(folder, version, *names):
        for old in Path(folder).glob("..v*"):
            shutil.rmtree(old)
        job_file(f"{folder}/..v{version}/jobs.yaml", *names)
        for link, target in (("..data", f"..v{version}"), ("jobs.yaml", "..data/jobs.yaml")):
            Path(folder, link).unlink(missing_ok=True)
            Path(folder, link).symlink_to(target)
        return f"{folder}/jobs.yaml"

    prune(mount("a", 1, "a1"))
    mount("a", 2, "a2")
    assert prune(mount("b", 1, "b1")) == ["a1", "b1"]
    assert prune("a/jobs.yaml") == ["a2", "b1"]
    Path("link.yaml").symlink_to(job_file("a/jobs.yaml"))
    assert prune("link.yaml") == ["b1"]


def test_a_link_or_a_pipe_that_leads_to_another_file_is_not_the_same_file():
    (link := Path("current.yaml")).symlink_to(job_file("a.yaml", "a1"))
    prune(link)
    link.unlink()
    link.symlink_to(job_file("b.yaml", "b1"))
    refused(link)
    for name, status in (("a.yaml", 0), ("b.yaml", 1)):
        reader, writer = os.pipe()
        os.write(writer, Path(name).read_bytes())
        os.close(writer)
        link.unlink()
        link.symlink_to(f"/dev/fd/{reader}")
        steadybeat("apply", "--prune", link, status=status)
        os.close(reader)
    assert live() == ["a1"]


@pytest.mark.parametrize("is_cleaned_up", [False, True])
def test_a_new_checkout_goes_on_until_a_deletion_makes_the_owner_ambiguous(is_cleaned_up):
    def checkout(number, *names):
        shutil.rmtree("ci" if is_cleaned_up else "nothing", ignore_errors=True)
        return job_file(f"ci/{number}/jobs.yaml", *names)

    prune(checkout(1, "x", "y"))
    assert steadybeat("apply", "--prune", checkout(2, "x", "y", "z")).stdout == "created    z\n1 created, 2 unchanged\n"
    refused(checkout(3))
    steadybeat("apply", checkout(4, "x", "z"))
    same, _ = refused(checkout(5, "x", "z"))
    assert prune(*same) == ["x", "z"]
    assert prune("--owner", "jobs.yaml", checkout(6)) == []


@pytest.mark.parametrize("vendor", ["postgres"])
def test_one_path_on_another_machine_is_the_same_file_only_if_they_share_a_job(monkeypatch):
    prune(job_file("jobs.yaml", "x", "y"))
    monkeypatch.setattr(socket, "gethostname", lambda: "next-container")
    assert prune(job_file("jobs.yaml", "x")) == ["x"]
    monkeypatch.setattr(socket, "gethostname", lambda: "another-service")
    refused(job_file("jobs.yaml", "other"))
    steadybeat("apply", "jobs.yaml")
    _, another = refused("jobs.yaml")
    assert prune(*another) == ["other", "x"]


def test_a_named_owner_spans_files_but_none_of_them_prunes_the_others_alone():
    a, b, c = (job_file(f"{name}.yaml", name) for name in "abc")
    prune("--owner", "team", a, b)
    steadybeat("apply", "--owner", "team", c)
    for path in (a, c):
        refused(path)
    assert prune("--owner", "team", a, c) == ["a", "c"]
    steadybeat("apply", "--owner", " ", a, status=2)


def test_jobs_that_were_stored_under_a_base_name_are_retired_only_when_the_owner_is_named():
    store_as_released("a1", "a2", "b1")
    store_as_released("alone", "gone", owner="single.yaml")
    refused(job_file("a/jobs.yaml", "a1", "a2"))
    assert prune("a/jobs.yaml", job_file("b/jobs.yaml", "b1")) == ["a1", "a2", "alone", "b1", "gone"]
    assert "a2" not in prune(job_file("a/jobs.yaml", "a1"))
    same, _ = refused(job_file("single.yaml", "alone"))
    assert prune(*same) == ["a1", "alone", "b1"]
    assert prune(job_file("single.yaml")) == ["a1", "b1"]


def test_up_retires_what_it_is_sure_of_and_warns_of_the_rest(caplog, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_MODULES", "jobs.py")
    store_as_released("kept", "deleted", "unclear")
    up._apply([job_file("jobs.yaml", "kept", "deleted")], logging.getLogger("up"))
    caplog.clear()
    up._apply([job_file("jobs.yaml", "kept")], logging.getLogger("up"))
    assert live() == ["kept", "unclear"]
    assert 'cannot tell whether jobs.yaml is the file that defined "unclear"' in caplog.text
    assert '"steadybeat apply --prune --owner jobs.yaml jobs.py jobs.yaml"' in caplog.text
