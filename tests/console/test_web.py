"""The `web` command as a real process, and that other processes do not load the web stack."""

import re
import secrets

import requests

from steadybeat.access import accounts, roles, tokens
from tests.support import engine, servers
from tests.support.console import PASSWORD
from tests.support.up import wait_for_line


def test_web_behind_a_proxy_that_ends_tls_under_a_prefix(cluster):
    accounts.create_user("ann", PASSWORD, roles.Role.VIEWER)
    port = servers.free_port()
    public = "https://jobs.example.test"
    # Nothing listens at the broker's address: the console must come up regardless.
    env = {
        "STEADYBEAT_CONSOLE_URL": f"{public}/ops/",
        "STEADYBEAT_BROKER_URL": f"redis://127.0.0.1:{servers.free_port()}",
    }
    web = cluster.spawn("-m", "steadybeat", "web", f"--port={port}", "--workers=1", "--wait-for-servers", env=env)
    wait_for_line(web, "The console is ready")

    def send(method, path, **options):
        proxy = {"Host": "jobs.example.test", "X-Forwarded-Proto": "https", "Origin": public}
        return requests.request(
            method, f"http://127.0.0.1:{port}{path}", headers=proxy, allow_redirects=False, **options
        )

    assert [send("GET", path).headers["Location"] for path in ("/", "/ops/")] == ["/ops/", "/ops/login/?next=/ops/"]
    login = send("GET", "/ops/login/")
    files = re.findall(r'(?:src|href)="(/ops/[^"]+\.\w+)"', login.text)
    assert [send("GET", file).status_code for file in files] == [200] * len(files)
    assert len(files) >= 8
    token = login.cookies["steadybeat_csrf"]
    form = {"username": "ann", "password": PASSWORD, "csrfmiddlewaretoken": token}
    cookies = send("POST", "/ops/login/", data=form, cookies={"steadybeat_csrf": token}).cookies
    assert {cookie.name: cookie.secure for cookie in cookies} == {"steadybeat_csrf": True, "steadybeat_session": True}
    assert send("GET", "/ops/", cookies=cookies.get_dict()).status_code == 200

    def send_in_chunks(path, *chunks):
        bearer = {"Authorization": f"Bearer {tokens.create(secrets.token_hex(4), roles.Role.ADMIN, actor='test')}"}
        return requests.post(f"http://127.0.0.1:{port}/ops/api/v1{path}", data=iter(chunks), headers=bearer)

    engine.define()
    assert "takes no body" in send_in_chunks("/jobs/job/pause", b'{"settings"', b": {}}").json()["detail"]
    assert send_in_chunks("/jobs/job/run", b" " * 2**20, b" ").status_code == 413
    assert not engine.runs()
    assert send_in_chunks("/jobs/job/run").ok
    assert send_in_chunks("/jobs", b'{"name": "new", "schedule": "manual", ', b'"executor": "noop"}').status_code == 201

    second = cluster.command("web", "--port", port, check=False)
    assert second.stderr == f"steadybeat: port {port} on 127.0.0.1 is in use; choose another with --port\n"
    web.terminate()
    assert web.wait() == 0


def test_worker_loads_no_web_stack_and_makes_no_key(cluster):
    stack = ("ninja", "gunicorn", "whitenoise", "steadybeat.console.pages", "steadybeat.console.urls")
    script = (
        "import sys; from steadybeat.celery import app; app.loader.import_default_modules();"
        f"print('loaded:', [name for name in {stack} if name in sys.modules])"
    )
    assert wait_for_line(cluster.spawn("-c", script), "loaded: (.*)") == ["[]"]
    assert not (cluster.folder / "home/secret-key").exists()
