"""The console under a host project's own permission backend, namespaces and static storage."""

import json
import re
from types import ModuleType

import pytest
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import Group, Permission, User
from django.core.management import call_command
from django.test import modify_settings, override_settings
from django.urls import include, path

from steadybeat.access import accounts, directory
from steadybeat.access.roles import Role, role_of
from steadybeat.cli.checks import installation
from steadybeat.ledger.errors import RefusedError
from tests.support import engine
from tests.support.api import Api, as_a_host
from tests.support.console import PASSWORD, Page, account, client_for

CONSOLE = "steadybeat.console.urls"


class ActionsOnModels(ModelBackend):
    """As Nautobot's: it has grants of its own, takes one form of name, and exempts viewing."""

    def has_perm(self, user, perm, obj=None):
        action, _model = perm.partition(".")[2].rsplit("_", 1)
        return action == "view" or (user.get_username(), perm) == ("native", "steadybeat.operator_token")


class GrantsAnything(ModelBackend):
    def has_perm(self, user, perm, obj=None):
        return True


class GrantsByName(ModelBackend):
    def has_perm(self, user, perm, obj=None):
        return perm == f"steadybeat.{user.get_username()}"


@pytest.fixture(autouse=True)
def _host(db):
    with as_a_host():
        yield


def backend(kind):
    return override_settings(AUTHENTICATION_BACKENDS=[f"{__name__}.{kind.__name__}"])


def mounted(*patterns):
    urls = ModuleType("urls")
    urls.urlpatterns = list(patterns)
    return override_settings(ROOT_URLCONF=urls)


def nested(**options):
    app = [path("jobs/", include(CONSOLE, **options))]
    return path("plugins/", include(([path("ops/", include((app, "ops")))], "plugins")))


@pytest.mark.parametrize("kind", [ActionsOnModels, GrantsAnything])
def test_users_get_the_role_they_were_given_and_no_more(kind):
    engine.define()
    with backend(kind):
        ann = account("ann", "viewer")
        plain = User.objects.create(username="plain")
        assert client_for(user=ann).get("/ops/jobs/").status_code == 200
        assert client_for(user=ann).post("/ops/jobs/jobs/act/").status_code == 403
        assert Api(user=ann).get("/me")["role"] == "viewer"
        assert "no role" in Page(client_for(user=plain).get("/ops/jobs/"), 403).text
        Api(user=plain).get("/jobs", expect=403)
        for role in Role.ADMIN, None:
            accounts.set_role("ann", role, actor="test", force=True)
            assert role_of(accounts.find_user("ann")) is role
        plain.groups.add(group := Group.objects.create(name="on call"))
        group.permissions.add(Permission.objects.get(content_type__app_label="steadybeat", codename="operator"))
        assert role_of(accounts.find_user("plain")) is Role.OPERATOR


def test_a_backend_that_takes_only_actions_on_models_can_give_a_role():
    for name in "native", "plain":
        User.objects.create(username=name, is_staff=True)
    with backend(ActionsOnModels), override_settings(SETTINGS_MODULE="shop.settings"):
        listed = directory.describe(directory.listed())
        assert [(user.name, user.roles.everywhere) for user in listed] == [("native", Role.OPERATOR)]
        with pytest.raises(RefusedError, match="would stay operator"):
            accounts.set_role("native", None, actor="test")


def test_a_role_that_the_backends_would_ignore_is_refused():
    with backend(GrantsByName):
        assert role_of(User.objects.create(username="viewer")) is Role.VIEWER
        with pytest.raises(RefusedError, match="ignore the permissions"):
            accounts.set_role("viewer", Role.ADMIN, actor="test")
        with pytest.raises(RefusedError, match="ignore the permissions"):
            accounts.create_user("ann", PASSWORD, Role.VIEWER)
    assert (User.objects.count(), User.objects.get().user_permissions.count()) == (1, 0)


@pytest.mark.parametrize(
    ("root", "patterns"),
    [
        ("/plugins/ops/jobs/", [nested()]),
        ("/plugins/ops/jobs/", [nested(namespace="cron")]),
        ("/a/", [path("a/", include(CONSOLE, namespace="cron")), path("b/", include(CONSOLE))]),
    ],
)
def test_links_and_redirects_stay_in_the_namespace_of_the_request(root, patterns):
    job = engine.define()
    with mounted(*patterns):
        for page in "", "api/v1/docs":
            assert client_for().get(root + page)["Location"] == f"{root}login/?next={root}{page}"
        client = client_for("admin")
        assert client.post(f"{root}jobs/{job.pk}/run/")["Location"].startswith(f"{root}runs/")
        seen = set()
        waiting = {root, f"{root}login/"}
        while waiting:
            seen.add(address := waiting.pop())
            html = Page(client.get(address)).html
            links = set(re.findall(r'(?:href|src|action|hx-get|hx-post)="(/(?!static/)[^"?]*)', html))
            assert all(link.startswith(root) for link in links), address
            waiting |= set(re.findall(r'<a [^>]*href="(/[^"?]*)', html)) - seen
        assert {f"{root}jobs/{job.pk}/edit/", f"{root}api/v1/docs"} <= seen
        assert f"{root}api/v1/jobs" in client.get(f"{root}api/v1/openapi.json").json()["paths"]
        assert client.post(f"{root}logout/")["Location"] == f"{root}login/"


@modify_settings(INSTALLED_APPS={"append": "django.contrib.staticfiles"})
def test_page_and_check_name_collectstatic_until_the_manifest_has_every_file(tmp_path, monkeypatch):
    def manifest_storage():
        storage = {"BACKEND": "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"}
        return override_settings(STORAGES={"staticfiles": storage}, STATIC_ROOT=tmp_path, DEBUG=False)

    def verdicts():
        return [verdict for verdict, text in installation.system(with_database=False) if "collectstatic" in text]

    monkeypatch.setattr(installation.mode, "is_standalone", lambda: False)
    client = client_for("viewer")
    with manifest_storage():
        for page in "", "login/", "jobs/404/":
            assert "collectstatic" in Page(client.get(f"/ops/jobs/{page}"), 503).text
        with mounted(nested()):
            assert verdicts() == ["warning"]
        with mounted():
            assert verdicts() == []
        call_command("collectstatic", interactive=False, verbosity=0)
        assert (client.get("/ops/jobs/").status_code, verdicts()) == (200, [])
    manifest = json.loads((file := tmp_path / "staticfiles.json").read_text())
    del manifest["paths"]["steadybeat/morph.js"]
    file.write_text(json.dumps(manifest))
    with manifest_storage():
        assert (client.get("/ops/jobs/").status_code, verdicts()) == (503, ["warning"])
