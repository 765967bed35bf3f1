"""`steadybeat web` behind nginx, which ends TLS."""

import re
from contextlib import closing
from urllib.parse import quote, urljoin

import pytest
import requests
from requests.adapters import HTTPAdapter

from steadybeat.access import accounts, tokens
from steadybeat.access.roles import Role
from tests.deployment.fronts import Nginx, documented_location, start_web
from tests.support import databases, engine
from tests.support.cluster import Cluster
from tests.support.console import PASSWORD, Page
from tests.support.secured_brokers import Authority


class Visitor(requests.Session):
    """Checks the certificate, and connects from an address of its own on loopback."""

    def __init__(self, root, authority, source):
        super().__init__()
        self.root, self.verify, self.trust_env = root, authority.file, False
        self.origin = urljoin(root, "/").rstrip("/")
        adapter = HTTPAdapter()
        adapter.init_poolmanager(1, 1, source_address=(source, 0))
        self.adapters.clear()  # A redirect to plain HTTP is an error.
        self.mount(f"{self.origin}/", adapter)

    def request(self, method, url, **options):
        return super().request(method, urljoin(self.root, url), timeout=60, **options)

    def submit(self, form, headers=None, **fields):
        headers = {"Origin": self.origin, "Referer": form.url} | (headers or {})
        return self.post(form.url, Page(form).form | fields, headers=headers)

    def log_in(self, name="ann", password=PASSWORD, path="login/", **options):
        return self.submit(self.get(path), username=name, password=password, **options)


@pytest.fixture(scope="module", params=["as documented, under a path", "at the root, without the Host header"])
def site(request, migrated_databases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    authority = Authority(folder)
    nginx = Nginx(authority.issue("console", "DNS:localhost"))
    path, location = "/steadybeat", documented_location()
    if "root" in request.param:
        path, location = "", re.sub(r"proxy_set_header Host .*", "", location.replace(path, "/"))
    root = f"https://localhost:{nginx.port}{path}/"
    databases.connect_to(url := migrated_databases("sqlite"))
    with closing(Cluster(folder, url)) as cluster:
        nginx.location = location.replace(":8000", f":{start_web(cluster, STEADYBEAT_CONSOLE_URL=root)}")
        with nginx:
            yield root, authority


@pytest.fixture
def visitor(site, db):
    accounts.create_user("ann", PASSWORD, Role.ADMIN)
    with Visitor(*site, "127.0.0.2") as visitor:
        yield visitor


def test_a_login_returns_to_the_page_and_sets_secure_cookies(visitor):
    arrived = visitor.log_in(path="runs/?status=failed")
    assert (arrived.status_code, arrived.url) == (200, f"{visitor.root}runs/?status=failed")
    cookies = {each.name: (each.secure, each.has_nonstandard_attr("HttpOnly")) for each in visitor.cookies}
    assert cookies == {"steadybeat_session": (True, True), "steadybeat_csrf": (True, True)}
    assert visitor.get("jobs").url == f"{visitor.root}jobs/"
    assert visitor.get(visitor.root.rstrip("/")).url == visitor.root


def test_a_form_is_saved_unless_it_comes_from_another_site(visitor):
    visitor.log_in()
    job = {"name": "nightly", "executor": "noop", "schedule": "@daily"}
    for origin in ("https://other.example.com", visitor.origin.replace("https", "http")):
        assert visitor.submit(visitor.get("jobs/new/?executor=noop"), {"Origin": origin}, **job).status_code == 403
    saved = visitor.submit(visitor.get("jobs/new/?executor=noop"), **job)
    assert saved.url == f"{visitor.root}jobs/{engine.job('nightly').pk}/"
    assert "nightly" in Page(saved).text
    assert all(cookie.secure for response in (*saved.history, saved) for cookie in response.cookies)


def test_every_link_and_file_of_a_page_is_served_under_the_public_address(visitor):
    pages = [visitor.log_in(), visitor.get("api/v1/docs")]
    named = (
        urljoin(page.url, attributes[key])
        for page in pages
        for _, attributes in Page(page).tags
        for key in {"href", "src"} & set(attributes)
    )
    addresses = {address.partition("#")[0] for address in named if not address.startswith("data:")}
    assert {".css", ".js"} <= {address[address.rfind(".") :].partition("?")[0] for address in addresses}
    for address in addresses:
        assert address.startswith(visitor.root)
        assert visitor.get(address).status_code == 200, address


def test_the_api_takes_a_token_or_the_session(visitor):
    bearer = {"Authorization": f"Bearer {tokens.create('deploy', Role.ADMIN, actor='test')}"}
    job = {"name": "a//b é?", "executor": "noop", "schedule": "manual"}
    path = f"api/v1/jobs/{quote(job['name'], safe='')}"
    assert visitor.get(path).status_code == 401
    assert visitor.post("api/v1/jobs", json=job, headers=bearer).status_code == 201
    assert visitor.post(f"{path}/run", iter([b"{", b"}"]), headers=bearer).json()["job"] == job["name"]
    assert "steadybeat_runs_total" in visitor.get("metrics", headers=bearer).text

    visitor.log_in()
    assert all(
        urljoin(visitor.root, each).startswith(visitor.root)
        for each in visitor.get("api/v1/openapi.json").json()["paths"]
    )
    csrf = re.search(r'data-csrf-token="(\w+)"', visitor.get("api/v1/docs").text)[1]
    assert visitor.post(f"{path}/pause", headers={"Origin": visitor.origin}).status_code == 403
    assert visitor.post(f"{path}/pause", headers={"Origin": visitor.origin, "X-CSRFToken": csrf}).status_code == 200
    assert engine.job(job["name"]).paused


def test_wrong_passwords_lock_out_the_clients_address_whatever_it_claims(site, visitor):
    answers = [
        visitor.log_in(password="wrong", headers={"X-Forwarded-For": f"127.0.1.{n}"}).status_code for n in range(5)
    ]
    assert answers.index(429) == 4
    assert visitor.log_in(headers={"X-Forwarded-For": "127.0.0.3"}).status_code == 429
    with Visitor(*site, "127.0.0.3") as neighbour:
        assert neighbour.log_in().url == neighbour.root
