"""The ping addresses, and the pages and API routes of an outside job, in a host whose middleware demands a login."""

import uuid

import pytest
from django.db import OperationalError
from django.test import Client

from steadybeat.access import tokens
from steadybeat.access.roles import Role
from steadybeat.ledger import queries
from steadybeat.ledger.outside import keys, reports
from tests.support import alerting, engine, outside
from tests.support.api import ROOT, Api, as_a_host
from tests.support.console import Page, client_for

PREFIX = ROOT.removesuffix("/api/v1")


@pytest.fixture
def send(clock):
    key = outside.Script(clock, "manual", alerts={"on_output": True}).key

    def send(ending="", method="POST", body=b"", content_type="text/plain", key=key):
        return Client(enforce_csrf_checks=True).generic(method, f"{PREFIX}/ping/{key}{ending}", body, content_type)

    send.key = key
    with as_a_host():
        yield send


def last_log():
    return "\n".join(line.text for line in queries.log_of(engine.runs()[-1]))


@pytest.mark.parametrize("method", ["HEAD", "GET", "POST"])
def test_each_address_answers_as_healthchecks_does(send, method):
    for ending in ("", "/", "/start", "/log", "/fail", "/0", "/1", "/255/", f"?rid={uuid.uuid4()}"):
        response = send(ending, method)
        assert (response.status_code, response.content) == (200, b"" if method == "HEAD" else b"OK")
        assert (response["Ping-Body-Limit"], response["Access-Control-Allow-Origin"]) == ("100000", "*")
        assert "no-store" in response["Cache-Control"]
    assert engine.statuses() == ["succeeded"] * 2 + ["failed", "succeeded", "failed", "failed", "succeeded"]
    assert [run.output["exit_code"] for run in engine.runs() if run.output] == [0, 1, 255]


def test_a_bad_request_records_nothing_and_locks_out_no_key(send):
    refusals = dict.fromkeys(("/256", "/-1", "/" + "9" * 5000), (400, b"invalid url format"))
    refusals |= dict.fromkeys(("?rid=", "?rid=7", f"/start?rid={uuid.uuid4().hex}"), (400, b"invalid uuid format"))
    refusals |= dict.fromkeys(("/finish", "/1.5", "/start/0", "x"), (404, b"not found"))
    assert {ending: ((each := send(ending)).status_code, each.content) for ending in refusals} == refusals
    assert send(method="DELETE").status_code == 405
    assert {send(key=uuid.uuid4()).status_code for _ in range(70)} == {404}
    assert not engine.runs()
    assert send(key=send.key.upper()).status_code == 200


def test_a_flood_is_told_when_to_come_back(send):
    responses = [send() for _ in range(61)]
    assert [each.status_code for each in responses] == [200] * 60 + [429]
    assert responses[-1]["Retry-After"] == "1"


@pytest.mark.every_database
def test_any_body_becomes_the_log(send):
    for body, content_type, logged in [
        (b"a=1&b=%20", "application/x-www-form-urlencoded", "a=1&b=%20"),
        (b"not multipart", "multipart/form-data", "not multipart"),
        (b"\xff\0\xed\xa0", "application/octet-stream", "\ufffd\N{SYMBOL FOR NULL}\ufffd\ufffd"),
        ("\ufeffgrün \N{ROCKET}\r\n\r\nend\r\n".encode(), "text/plain", "grün \N{ROCKET}\n\nend"),
        (f"+ curl /ping/{send.key}/0".encode(), "text/plain", "+ curl /ping/********/0"),
        (b"123456789\n" * 500_000, "text/plain", "123456789\n" * 10_000 + "The body was cut after 100,000 bytes."),
    ]:
        assert send("/1", body=body, content_type=content_type).status_code == 200
        assert last_log() == logged
        assert send.key not in engine.runs()[-1].reason


def test_on_output_alerts_unless_the_body_is_blank(send):
    send(body=b" \r\n")
    assert alerting.raised() == []
    send(body=b"3 files left over")
    assert len(alerting.raised()) == 1


def test_a_database_outage_asks_the_client_to_retry(send, monkeypatch):
    def fail(*_):
        raise OperationalError("connection refused")

    monkeypatch.setattr(reports, "receive", fail)
    assert (send().status_code, send()["Retry-After"]) == (503, "5")


def test_an_admin_makes_rotates_and_revokes_the_url_on_the_jobs_page(clock):
    job = outside.define()
    client = client_for("admin")
    address = f"/jobs/{job.pk}/ping-url/"
    assert "It has no ping URL" in Page(client.get(f"/jobs/{job.pk}/")).text

    def url_in(response):
        assert "no-store" in response["Cache-Control"]
        return response.content.decode().partition('class="secret">')[2].partition("<")[0]

    first = url_in(client.post(address))
    assert client.get(first).status_code == 200
    form = {"replaces": keys.of_job(job).created_at.isoformat()}
    clock.advance(seconds=1)
    second = url_in(client.post(address, form))
    assert client.post(address, form).status_code == 302  # A reload does not rotate it again.
    assert [client.get(url).status_code for url in (first, second)] == [404, 200]
    client.post(address, {"revoke": ""})
    assert client.get(second).status_code == 404


def test_no_page_offers_to_run_it_or_misses_a_worker(clock):
    script = outside.Script(clock)
    outside.beat_at(clock, "00:20", "01:00")
    client = client_for("admin")
    job = f"/jobs/{engine.job().pk}/"
    for path in ("/jobs/", job, f"{job}logs/?status=missed", *(f"/runs/{run.id}/" for run in engine.runs())):
        html = client.get(path).content.decode()
        assert not [each for each in ("/run/", "/again/", "/backfill/", 'class="plain" name="run"') if each in html]
        assert "worker serves" not in html
    assert "It waits for a report" in html
    script.report("start")
    clock.advance(minutes=5)
    assert "gone" not in Page(client.get(path)).text


def test_in_the_api_it_takes_an_admin_of_the_jobs_team(clock):
    outside.define(team="ops")
    with as_a_host():
        api = Api()

        def post(action, role, team):
            token = tokens.create(uuid.uuid4().hex, role, actor="test", teams=[team])
            return api.send("POST", f"/jobs/job/{action}", headers={"Authorization": f"Bearer {token}"})

        assert post("ping-url", Role.OPERATOR, "ops").status_code == 403
        assert post("ping-url", Role.ADMIN, "sales").status_code == 404
        first = post("ping-url", Role.ADMIN, "ops").json()["url"]
        assert post("ping-url", Role.ADMIN, "ops").status_code == 409
        second = post("rotate-ping-url", Role.ADMIN, "ops").json()["url"]
        assert [Client().get(url).status_code for url in (first, second)] == [404, 200]
        assert post("revoke-ping-url", Role.ADMIN, "ops").json() == {"revoked": True}
        assert post("run", Role.ADMIN, "ops").status_code == 409


def test_a_failures_reason_quotes_only_the_real_end_of_a_text(send):
    send("/1", body=b"12345\n" * 20_000 + b"the real error")
    send("/1", body=b"--x\r\n\r\nfile\r\n--x--", content_type="multipart/form-data; boundary=x")
    send("/1", body=b"first\nthe real error")
    assert [run.reason for run in engine.runs()] == ["exit code 1"] * 2 + ["exit code 1: the real error"]
