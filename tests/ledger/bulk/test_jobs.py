"""Pausing and resuming several jobs, with true counts and every refusal."""

import pytest

from steadybeat.ledger import operations
from steadybeat.ledger.models import Change
from tests.support.api import Api, as_a_host
from tests.support.commands import steadybeat
from tests.support.console import Page, client_for
from tests.support.engine import define


@pytest.fixture
def jobs(clock):
    """Of 14, four are paused."""
    clock.set("00:10")
    jobs = [define(f"job-{number:02}", "@daily") for number in range(14)]
    for job in jobs[:4]:
        operations.pause(job.name, actor="test")
    return jobs


def act(client, **form):
    return Page(client.post("/jobs/act/", form, follow=True)).text


def test_the_page_counts_what_it_did_and_shows_every_refusal(jobs):
    client = client_for("operator")
    ids = [job.pk for job in jobs]
    assert "Resumed 4; 10 were not paused." in act(client, resume="", job=ids)
    assert Change.objects.filter(action="resumed").count() == 4
    assert "“job-00” was not paused." in act(client, resume=ids[0])
    off = [define(f"off-{number}", enabled=False) for number in range(8)]
    text = act(client, resume="", job=[ids[0], 10**9, *(job.pk for job in off)])
    assert "Resumed 0; 1 was not paused; 9 were refused." in text
    assert (text.count("is switched off"), "1 job was not found" in text) == (8, True)
    assert "Paused “job-00”." in act(client, pause=ids[0])
    assert "Paused 1; 1 was paused already." in act(client, pause="", job=ids[:2])


def test_the_commands_do_too(jobs):
    result = steadybeat("resume", *(job.name for job in jobs), "nope", status=1)
    assert result.stdout.splitlines()[-1] == "Resumed 4; 10 were not paused; 1 was refused"
    assert result.stderr.startswith('steadybeat: no job named "nope"')
    assert steadybeat("resume", "job-00").output.startswith('"job-00" was not paused; it is active')
    assert steadybeat("pause", "job-00").output == '"job-00" is paused\n'
    assert steadybeat("pause", "job-00").output == '"job-00" was paused already\n'


def test_the_api_says_which_jobs_changed(jobs):
    with as_a_host():
        api = Api("operator")
        results = api.post("/bulk", {"action": "resume", "jobs": [job.name for job in jobs]})
        assert [(each["changed"], each["error"]) for each in results] == [(True, None)] * 4 + [(False, None)] * 10
        assert [api.post("/jobs/job-00/pause")["changed"] for _ in range(2)] == [True, False]
