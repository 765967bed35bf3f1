"""Who a person from the provider is here, what they get, and for how long."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from secrets import token_hex

import pytest
from django import db
from django.utils import timezone

from steadybeat.access import accounts
from steadybeat.access.roles import Role, Roles, roles_of
from steadybeat.console.flower.login import Logins
from steadybeat.ledger.models import Change
from tests.support import engine
from tests.support.console import PASSWORD, Page, account, client_for

SUPPORT = "cn=Support Staff,ou=groups,dc=example"
STAFF = "urn:example:/all staff"
FLOWER = "http://localhost:5555/flower"


def name_of(response):
    assert response.status_code == 302, Page(response, response.status_code).text
    return response.wsgi_request.user.username


def rights_of(name):
    user = accounts.find_user(name)
    return roles_of(user), [group.name for group in user.groups.all()]


def doors(client):
    """Whether the console, the API and Flower let that browser in."""
    cookie = {"Cookie": f"steadybeat_session={client.cookies['steadybeat_session'].value}"}
    in_flower = bool(Logins(by_password=False).authenticate(cookie, "127.0.0.1"))
    return [client.get("/").status_code == 200, client.get("/api/v1/jobs").status_code == 200, in_flower]


@pytest.mark.every_database
def test_people_are_known_by_issuer_and_subject_alone(sign_on):
    account("admin", "admin")
    same = {"preferred_username": "admin", "email": "admin@example.test", "groups": STAFF}
    assert [name_of(sign_on(sub=sub, **same)) for sub in ("a", "A", "a")] == ["sso:admin", "sso:admin-2", "sso:admin"]
    assert name_of(sign_on(sub="b", preferred_username="ADMIN")) == "sso:admin-3"
    assert name_of(sign_on(sub="c", preferred_username="ádmin")).startswith("sso:ádmin")
    assert name_of(sign_on(sub="d\0", preferred_username=None, name="Zoë\0 <O'Hara>/")) == "sso:zoë-o-hara"
    assert name_of(sign_on(sub="e" * 300, preferred_username="x" * 300)) == f"sso:{'x' * 100}"
    assert name_of(sign_on(sub="1", preferred_username=7)) == "sso:user"
    assert (rights_of("admin")[0], rights_of("sso:admin")[0].everywhere) == (Roles(Role.ADMIN), Role.VIEWER)


def test_same_subject_at_another_issuer_is_another_person(provider, sign_on, monkeypatch):
    assert name_of(sign_on()) == "sso:ann"
    provider.issuer = provider.issuer.replace("127.0.0.1", "localhost")
    provider.metadata |= {"issuer": provider.issuer, "authorization_endpoint": f"{provider.issuer}/authorization"}
    monkeypatch.setenv("STEADYBEAT_SSO_ISSUER", provider.issuer)
    assert name_of(sign_on()) == "sso:ann-2"


def test_name_in_the_audit_trail_survives_a_renaming_and_a_deletion(sign_on):
    job = engine.define()
    sign_on()
    sign_on(preferred_username="beth", name="Beth Roe").client.post(f"/jobs/{job.pk}/run/")
    assert Change.objects.filter(job_id=job.pk).latest("pk").actor == "console:sso:ann"
    assert Change.objects.get(action="user renamed").detail == {"user": "sso:ann", "name": "Beth Roe"}
    accounts.delete_user("sso:ann", actor="test", force=True)
    assert name_of(sign_on(sub="2")) == "sso:ann-2"
    assert name_of(sign_on(preferred_username="beth")) == "sso:ann"


@pytest.mark.every_database
def test_first_logins_at_the_same_moment_make_one_user(sign_on):
    def log_in(_number):
        try:
            return name_of(sign_on(groups=[SUPPORT]))
        finally:
            db.connections.close_all()

    with ThreadPoolExecutor() as threads:
        assert set(threads.map(log_in, range(2))) == {"sso:ann"}
    assert Change.objects.filter(action__in=["user created", "user added to group"]).count() == 2


def test_each_login_replaces_roles_and_groups_and_audits_the_difference(sign_on):
    sign_on(groups=[SUPPORT, STAFF, "unmapped", "PLATFORM", {"odd": 1}])
    assert rights_of("sso:ann") == (Roles(Role.VIEWER, {"finance": Role.VIEWER, "support": Role.OPERATOR}), ["refunds"])
    Change.objects.all().delete()
    sign_on(groups=[STAFF, SUPPORT])
    assert not Change.objects.exists()
    sign_on(groups="platform")
    assert rights_of("sso:ann") == (Roles(Role.ADMIN), [])
    assert sorted(Change.objects.values_list("actor", "action")) == [
        ("single sign-on", "user removed from group"),
        *[("single sign-on", "user role set")] * 3,
    ]


@pytest.mark.parametrize(
    ("claim", "in_token", "in_userinfo"),
    [
        ("groups", {}, {"groups": [SUPPORT]}),
        ("groups", {"groups": [SUPPORT], "preferred_username": None}, {"groups": "platform", "name": "Ann"}),
        ("realm_access.roles", {"realm_access": {"roles": [SUPPORT]}}, {}),
        ("realm_access.roles", {"realm_access": {}}, {"realm_access": {"roles": SUPPORT}, "iss": "other"}),
        ("https://example.test/groups", {"https://example.test/groups": [SUPPORT]}, {}),
        ("resource_access.jobs.example.roles", {"resource_access": {"jobs.example": {"roles": [SUPPORT]}}}, {}),
    ],
)
def test_groups_are_found(provider, sign_on, monkeypatch, claim, in_token, in_userinfo):
    sign_on()
    monkeypatch.setenv("STEADYBEAT_SSO_GROUPS_CLAIM", claim)
    provider.userinfo = in_userinfo
    assert name_of(sign_on(**{"groups": None, **in_token})) == "sso:ann"
    assert rights_of("sso:ann") == (Roles(None, {"finance": Role.VIEWER, "support": Role.OPERATOR}), ["refunds"])


def test_userinfo_about_someone_else_is_refused(provider, sign_on):
    provider.userinfo = {"sub": "2", "groups": ["platform"]}
    assert "another subject" in Page(sign_on(groups=None), 400).text


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"groups": ["unmapped"]}, "none of your groups has a role"),
        ({"groups": []}, "none of your groups has a role"),
        ({"groups": None}, 'no groups for you in the claim "groups"'),
        ({"groups": None, "_claim_names": {"groups": "src1"}}, "too many groups"),
    ],
)
def test_person_without_a_mapped_group_gets_nothing_and_loses_all(sign_on, claims, cause):
    assert cause in Page(sign_on(**claims), 403).text
    assert not accounts.users().exists()
    elsewhere = sign_on(groups=["platform", SUPPORT]).client
    assert cause in Page(sign_on(**claims), 403).text
    assert rights_of("sso:ann") == (Roles(), [])
    sign_on()
    assert doors(elsewhere) == [False] * 3


def test_deactivated_user_stays_out(sign_on):
    sign_on()
    accounts.users().update(is_active=False)
    assert "deactivated" in Page(sign_on(), 403).text


def test_session_ends_everywhere_after_its_life_however_busy(sign_on, monkeypatch):
    job = engine.define()
    client = sign_on().client
    now = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: now + timedelta(minutes=59))
    client.post(f"/jobs/{job.pk}/run/")  # Its notice saves the session.
    sign_on(client)
    assert doors(client) == [True] * 3
    monkeypatch.setattr(timezone, "now", lambda: now + timedelta(minutes=60))
    assert doors(client) == [False] * 3


def test_sessions_end_when_single_sign_on_is_switched_off(sign_on, monkeypatch):
    client = sign_on().client
    monkeypatch.delenv("STEADYBEAT_SSO_ISSUER")
    assert doors(client) == [False] * 3
    assert [client.get(path).status_code for path in ("/login/sso/", "/login/sso/callback/")] == [404, 404]
    assert "single sign-on" not in Page(client.get("/", follow=True)).text


def test_ended_session_goes_through_the_provider_again_but_a_logout_does_not(sign_on):
    client = sign_on().client
    assert client.get("/login/?next=/runs/").url == "/runs/"
    del client.cookies["steadybeat_session"]
    assert client.get("/runs/", follow=True)["Refresh"] == "0; url=http://localhost/login/sso/?next=%2Fruns%2F"
    assert "Refresh" not in client.get("/login/")
    assert sign_on(client).client.post("/logout/").cookies["steadybeat_sso"]["max-age"] == 0
    del client.cookies["steadybeat_sso"]
    assert "Refresh" not in client.get("/runs/", follow=True)


def test_open_forms_stay_valid_only_for_the_same_user(sign_on):
    client = sign_on().client
    secrets = [client.cookies["steadybeat_csrf"].value]
    for subject in "12":
        del client.cookies["steadybeat_session"]
        secrets.append(sign_on(client, sub=subject).client.cookies["steadybeat_csrf"].value)
    assert secrets[0] == secrets[1] != secrets[2]


def test_login_leads_only_to_this_site_and_to_flower(sign_on, monkeypatch):
    monkeypatch.setenv("STEADYBEAT_FLOWER_URL", f"{FLOWER}/")
    for allowed in (FLOWER, f"{FLOWER}/tasks?state=FAILURE"):
        assert sign_on(next=allowed).url == allowed
    others = ["https://example.test/", "//example.test", "/\\example.test", "http://localhost:5555/"]
    for other in others + [FLOWER + end for end in ("s", "/../x", "/%2E%2e/x", "/\n", "/\\..")]:
        assert sign_on(next=other).url == "/"
    assert sign_on(next="/?q=" + token_hex(4000)).url == "/"
    assert sign_on().client.get("/login/", {"next": FLOWER}).url == FLOWER

    accounts.create_user("bob", PASSWORD, Role.VIEWER)
    page = client_for().post("/login/", {"username": "bob", "password": PASSWORD, "next": FLOWER})
    assert page["Refresh"] == f"0; url={FLOWER}"

    monkeypatch.setenv("STEADYBEAT_FLOWER_URL", "http://flower.localhost")
    assert sign_on(next="http://flower.localhost/").url == "/"
