import base64
import re
from contextlib import nullcontext
from functools import partial
from importlib.metadata import version

import pytest
import requests
from django.test import Client, modify_settings, override_settings
from kombu import Connection
from packaging.version import Version
from playwright.sync_api import expect

from steadybeat.access import accounts, tokens
from steadybeat.access.authentication import LockedOutError
from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role
from steadybeat.console.flower.login import Logins
from steadybeat.ledger import operations
from tests.support import engine, servers
from tests.support.browser import browser_page, follow
from tests.support.own_servers import OwnRedis
from tests.support.up import wait_for_line
from tests.support.waiting import wait_for

PASSWORD = "correct horse: stäble"
VERA = Principal("vera", "console:vera", Role.VIEWER)


@pytest.fixture
def broker(stack):
    """On the shared Redis, Flower would receive the events of other tests."""
    with OwnRedis() if stack == "redis" else nullcontext() as server:
        yield server


@pytest.fixture
def flower(broker, cluster, stack):
    """Its address, once it knows a worker that is blocked in a run of the job "monthly-invoices"."""
    if broker:
        cluster.env["STEADYBEAT_BROKER_URL"] = broker.url
    cluster.env["STEADYBEAT_MODULES"] += ",tests.deployment.secretive"
    address = f"http://127.0.0.1:{(port := servers.free_port())}/flower"
    process = cluster.spawn("-m", "steadybeat", "flower", f"--port={port}", "--url-prefix=/flower/", label="flower")
    cluster.spawn("-m", "steadybeat", "worker", "--concurrency=1", "--name=w@test", "--without-mingle", "--task-events")
    cluster.start_beat()
    wait_for_line(process, "Flower is ready on 127.0.0.1")
    watcher = bearer(Role.VIEWER, "fixture")
    wait_for(lambda: 'online{worker="w@test"} 1' in requests.get(f"{address}/metrics", headers=watcher).text)
    engine.define("monthly-invoices", executor="probe", settings={"gate": "never"})
    operations.run_now("monthly-invoices", actor="test")
    wait_for(lambda: requests.get(f"{address}/api/tasks?state=STARTED", headers=watcher).json())
    yield address
    process.terminate()
    status = process.wait()
    if stack == "rabbitmq":
        with Connection(servers.url_of(stack)) as connection:
            for exchange in ("{}.pidbox", "reply.{}.pidbox", "{}.events"):
                connection.default_channel.exchange_delete(exchange.format(cluster.queue))
    assert status == 0
    assert "Traceback" not in process.log_path.read_text()


def bearer(role, name=None):
    return {"Authorization": f"Bearer {tokens.create(name or role.word, role, actor='test')}"}


def basic(name, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()}


def test_an_operator_finds_a_run_by_its_job_in_a_browser_and_terminates_it(cluster, flower):
    accounts.create_user("olive", PASSWORD, Role.OPERATOR)
    (run,) = engine.runs("monthly-invoices")
    with browser_page(flower, http_credentials={"username": "olive", "password": PASSWORD}) as page:
        page.goto(f"{flower}/")
        follow(page.get_by_role("link", name="w@test"))
        expect(page.get_by_role("tab", name="Config")).to_be_visible()
        assert not page.get_by_text("Shut Down").count() or Version(version("flower")) < Version("2.1")
        page.goto(f"{flower}/broker")
        expect(page.get_by_role("cell", name=cluster.queue)).to_be_visible()
        page.goto(f"{flower}/tasks")
        row = page.get_by_role("row").filter(has_text="monthly-invoices")
        follow(row.locator(f"a[href$='/task/{run.task_id}']").first)
        page.get_by_role("button", name="Terminate").click()
        assert cluster.wait_for_end(run).status == "cancelled"


@pytest.mark.stacks("redis", "rabbitmq")
def test_every_route_needs_a_login_and_its_role_and_shows_no_secret(cluster, flower):
    from flower.urls import handlers

    viewer, operator, admin = map(bearer, Role)
    (run,) = engine.runs("monthly-invoices")

    def ask(method, path, headers=None, **options):
        return requests.request(method, flower + path, headers=headers, allow_redirects=False, **options)

    routes = {route[0] if isinstance(route, tuple) else route.regex.pattern for route in handlers}
    for path in {re.sub(r"\(.*\)", "x", route).rstrip("$?") for route in routes} - {".*", "/static/x", "/healthcheck"}:
        for method in ("GET", "POST"):
            assert ask(method, path, {"Authorization": "Bearer sbt_wrong"}).status_code == 401, path
    assert ask("GET", "/healthcheck").status_code == 200

    assert ask("GET", f"/api/task/info/{run.task_id}", viewer).json()["name"] == "monthly-invoices"
    assert ask("GET", f"/api/task/result/{run.task_id}", viewer).json()["state"] == "STARTED"
    workers = wait_for(
        lambda: "task_default_queue" in (text := ask("GET", "/api/workers?refresh=1", viewer).text) and text
    )
    assert "amqp://********@broker" in workers
    for text in (workers, *(ask("GET", path, viewer).text for path in ("/", "/worker/w@test", "/broker"))):
        assert not re.search("hunter2|guest:guest", text)
    queues = ask("GET", "/api/queues/length", viewer).json()["active_queues"]
    assert cluster.queue in [queue["name"] for queue in queues]

    revoke = f"/api/task/revoke/{run.task_id}?terminate=true"
    shut_down = "/api/worker/shutdown/w@test"
    assert ask("POST", revoke, viewer).status_code == 403
    assert ask("POST", shut_down, operator).status_code == 403
    assert ask("POST", "/api/task/send-task/anything", operator).status_code == 403
    assert ask("POST", shut_down, admin | {"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert ask("POST", shut_down, admin | {"Origin": "https://elsewhere.example"}).status_code == 403
    assert ask("POST", revoke, operator).status_code == 200
    assert cluster.wait_for_end(run).status == "cancelled"
    assert ask("POST", shut_down, admin).status_code == 200
    wait_for(lambda: any(process.poll() is not None for process in cluster.processes))


@pytest.fixture
def account(db):
    with override_settings(PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"]):  # For speed.
        yield accounts.create_user("vera", PASSWORD, Role.VIEWER)


def test_a_cached_password_is_invalidated_by_a_change_of_password_or_role(account):
    authenticate = partial(Logins(by_password=True).authenticate, address="192.0.2.1")
    assert authenticate(basic("vera", PASSWORD)) == authenticate(basic("vera", PASSWORD)) == VERA
    accounts.set_role("vera", None, actor="test")
    assert authenticate(basic("vera", PASSWORD)) == Principal("vera", "console:vera", None)
    accounts.set_password("vera", "another long password", actor="test")
    assert authenticate(basic("vera", PASSWORD)) is None
    for header in ("Basic", "Basic !!!", "Basic /w==", "Basic é", basic("ve\0ra", "x")["Authorization"]):
        assert authenticate({"Authorization": header}) is None


def test_guessing_locks_that_client_out_even_with_a_cached_password(account):
    authenticate = Logins(by_password=True).authenticate
    assert authenticate(basic("vera", PASSWORD), "192.0.2.1")
    for guess in range(4):
        assert authenticate(basic("vera", guess), "192.0.2.2") is None
    for password in ("the fifth guess", PASSWORD):
        with pytest.raises(LockedOutError):
            authenticate(basic("vera", password), "192.0.2.2")
    assert authenticate(basic("vera", PASSWORD), "192.0.2.1")


def test_a_host_project_admits_its_sessions_and_tokens_but_no_password(account):
    authenticate = partial(Logins(by_password=False).authenticate, address="192.0.2.1")
    assert authenticate(basic("vera", PASSWORD)) is None
    secret = tokens.create("scraper", Role.VIEWER, actor="test")
    assert authenticate(basic("", secret)) == Principal("token:scraper", "token:scraper", Role.VIEWER)
    (client := Client()).force_login(account, backend="django.contrib.auth.backends.ModelBackend")
    cookie = {"Cookie": client.cookies.output(attrs=[], header="", sep=";")}
    assert authenticate(cookie) == VERA
    with modify_settings(INSTALLED_APPS={"remove": "django.contrib.sessions"}):
        assert authenticate(cookie) is None
    client.logout()
    assert authenticate(cookie) is None
