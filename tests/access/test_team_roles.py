"""Roles in teams, for users, groups and tokens, and under a host project's backends."""

import json
import re

import pytest
from django.contrib.auth.backends import BaseBackend, ModelBackend
from django.contrib.auth.models import Group, User
from django.core.exceptions import PermissionDenied
from django.db import connection
from django.test import override_settings
from django.test.utils import CaptureQueriesContext

from steadybeat.access import accounts, directory, group_roles, groups, tokens
from steadybeat.access.models import Token
from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role, Roles, roles_of
from steadybeat.ledger.errors import RefusedError
from steadybeat.ledger.models import Change
from tests.support import engine
from tests.support.access import steadybeat, stop_being_standalone, trail
from tests.support.console import PASSWORD, account, quick_hashing


class LikeNautobot(ModelBackend):
    def get_all_permissions(self, user, obj=None):
        return {"steadybeat.admin:native_team_token": []}

    def has_perm(self, user, perm, obj=None):
        _app, codename = perm.split(".")
        action, _model = codename.rsplit("_", 1)
        return action == "view" or perm in self.get_all_permissions(user)


class GrantsAnything(ModelBackend):
    def get_all_permissions(self, user, obj=None):
        return {"steadybeat.admin:finance"}

    def has_perm(self, user, perm, obj=None):
        return True


class Directory(BaseBackend):
    def get_user_permissions(self, user, obj=None):
        return {"steadybeat.admin:finance", "steadybeat.admin:", "shop.admin:legal"}


class Veto(BaseBackend):
    def has_perm(self, user, perm, obj=None):
        if perm.endswith(":data_eng"):
            raise PermissionDenied


class ReadsFromAReplica:
    def db_for_read(self, model, **hints):
        return "a replica that does not exist"


@pytest.fixture(autouse=True)
def _quick(db):
    with quick_hashing():
        yield


def roles(name):
    return roles_of(directory.get_user(name))


def listed(kind):
    return json.loads(steadybeat(kind, "list", "--json").stdout)


@pytest.mark.every_database
def test_a_users_roles_in_teams_are_set_one_at_a_time_and_audited():
    engine.define(team="support")
    assert not steadybeat("user", "create", "sam", "--role", "operator", "--team", "support").stderr
    assert roles("sam") == Roles(None, {"support": Role.OPERATOR})
    typo = steadybeat("user", "set-role", "sam", "admin", "--team", "suport")
    assert 'no job has the team "suport" yet; did you mean "support"?' in typo.stderr
    steadybeat("user", "set-role", "sam", "viewer")
    assert re.search("sam +viewer +admin in suport, operator in support", steadybeat("user", "list").stdout)
    steadybeat("user", "set-role", "sam", "none", "--team", "suport")
    assert "stay: operator in support" in steadybeat("user", "set-role", "sam", "none").stdout
    assert listed("user") == [
        {"name": "sam", "role": None, "teams": {"support": "operator"}, "groups": [], "locked": False}
    ]
    assert [(detail["role"], detail.get("team")) for _, detail in trail()] == [
        ("operator", "support"),
        ("admin", "suport"),
        ("viewer", None),
        ("none", "suport"),
        ("none", None),
    ]
    assert not Change.objects.filter(actor__startswith="cli:").exclude(team="").exists()  # The team would see it.


@pytest.mark.parametrize("blank", ["", " "])
def test_an_empty_team_or_job_never_means_everywhere(blank):
    account("sam")
    for command in "user create ann", "user set-role sam admin", "group set-role staff admin", "token create ci":
        assert "a team's name must have" in steadybeat(*command.split(), "--team", blank, status=1).stderr
    assert "a job's name must have" in steadybeat("token", "create", "ci", "--job", blank, status=1).stderr
    assert "one team at a time" in steadybeat("user", "create", "ann", "--team", "a", "--team", "b", status=2).stderr
    assert (trail(), roles("sam"), User.objects.count(), Token.objects.count()) == ([], Roles(), 1, 0)


@pytest.mark.every_database
def test_teams_whose_names_differ_in_case_or_accents_stay_apart():
    names = {"support": "sam", "Support": "sue", "suppört": "sid"}
    for team, name in names.items():
        accounts.create_user(name, PASSWORD, Role.ADMIN, team=team)
    assert [roles(name).teams for name in names.values()] == [{team: Role.ADMIN} for team in names]
    for team in names:
        accounts.set_role("sam", Role.ADMIN, team=team, actor="test")
    accounts.set_role("sam", None, team="support", actor="test")
    assert set(roles("sam").teams) == {"Support", "suppört"}
    assert groups.unknown(names) == ["support"]


@pytest.mark.every_database
def test_a_groups_roles_count_for_its_active_members():
    accounts.create_user("sam", PASSWORD, Role.VIEWER, team="support")
    assert "new group" in steadybeat("group", "set-role", "desk", "operator", "--team", "support").stdout
    steadybeat("group", "set-role", "desk", "viewer")
    accounts.add_to_group("sam", "desk", actor="test")
    sam = directory.get_account("sam")
    assert sam.roles == Roles(Role.VIEWER, {"support": Role.OPERATOR})
    assert sam.own_roles == Roles(None, {"support": Role.VIEWER})
    assert listed("group") == [{"name": "desk", "role": "viewer", "teams": {"support": "operator"}, "members": 1}]
    assert re.search("desk +viewer +operator in support +1", steadybeat("group", "list").stdout)
    assert "would stay operator" in steadybeat("user", "set-role", "sam", "none", "--team", "support", status=1).stderr
    assert 'did you mean "desk"' in steadybeat("group", "set-role", "dsk", "none", status=1).stderr
    assert (Group.objects.count(), len(trail())) == (1, 2)
    assert trail()[0] == ("group role set", {"group": "desk", "role": "operator", "team": "support"})
    User.objects.update(is_active=False)
    assert not roles("sam")


def test_a_token_is_held_to_its_teams_and_jobs():
    engine.define("close", team="finance")
    limits = ("--team", "support", "--team", "finance", "--job", "close", "--job", "clos")
    created = steadybeat("token", "create", "ci", "--role", "operator", *limits)
    assert re.findall("warning: (.*)", created.stderr) == [
        'no job has the team "support" yet',
        'no job is named "clos" yet; did you mean "close"?',
    ]
    principal = Principal.for_token(tokens.verify(created.stdout.strip()))
    assert (principal.role, principal.role_on(engine.job("close"))) == (None, Role.OPERATOR)
    assert "none of these teams" in steadybeat("token", "create", "odd", *limits[:2], *limits[4:6]).stderr
    assert (listed("token")[0]["teams"], listed("token")[0]["jobs"]) == (["finance", "support"], ["clos", "close"])
    assert re.search("finance, support +clos, close", steadybeat("token", "list").stdout)
    steadybeat("token", "revoke", "ci")
    detail = {"token": "ci", "role": "operator", "teams": "finance, support", "jobs": "clos, close"}
    assert trail()[::2] == [("token created", detail), ("token revoked", detail)]


def test_the_metrics_role_is_for_tokens_without_limits():
    for option in "--team", "--job", "--group":
        assert "takes no team" in steadybeat("token", "create", "t", "--role", "metrics", option, "x", status=1).stderr
    steadybeat("token", "create", "t", "--role", "metrics")
    assert [token["role"] for token in listed("token")] == ["metrics"]
    with pytest.raises(RefusedError, match="only a token"):
        accounts.create_user("sam", PASSWORD, Role.METRICS)


def test_replacing_a_users_access_audits_only_what_changes():
    accounts.create_user("sam", PASSWORD, Role.ADMIN)
    wanted = Roles(None, {"support": Role.OPERATOR})
    for group in "desk", "desk", "finance":
        accounts.replace_access("sam", wanted, [group], actor="cli:provider")
    assert (roles("sam"), directory.get_account("sam").groups) == (wanted, ["finance"])
    assert [(action, *list(detail.values())[1:]) for action, detail in trail()] == [
        ("user role set", "none"),
        ("user role set", "operator", "support"),
        ("user added to group", "desk"),
        ("user removed from group", "desk"),
        ("user added to group", "finance"),
    ]


@pytest.mark.parametrize(
    ("backends", "teams"),
    [
        ([LikeNautobot], {"data_eng": "viewer", "a.b": "viewer", "native_team": "admin"}),
        ([Veto, LikeNautobot], {"a.b": "viewer", "native_team": "admin"}),
        ([GrantsAnything], {"data_eng": "viewer", "a.b": "viewer"}),
        ([ModelBackend, Directory], {"data_eng": "viewer", "a.b": "viewer", "finance": "admin"}),
        ([Veto, ModelBackend], {"a.b": "viewer"}),
        ([Directory], {"finance": "admin"}),
    ],
)
def test_a_hosts_backends_grant_and_deny_roles_in_teams(backends, teams):
    accounts.create_user("sam", PASSWORD, Role.VIEWER, team="data_eng")
    accounts.set_role("sam", Role.VIEWER, team="a.b", actor="test")
    with override_settings(AUTHENTICATION_BACKENDS=[f"{kind.__module__}.{kind.__name__}" for kind in backends]):
        assert (roles("sam").everywhere, roles("sam").team_words) == (None, teams)


def test_a_role_in_a_team_that_the_backends_would_ignore_is_refused():
    account("sam")
    accounts.add_to_group("sam", "desk", actor="test")
    with override_settings(AUTHENTICATION_BACKENDS=[f"{__name__}.Directory"]):
        for set_role, name in (accounts.set_role, "sam"), (group_roles.set_role, "desk"):
            with pytest.raises(RefusedError, match=r'have one of them grant "steadybeat\.viewer:support"'):
                set_role(name, Role.VIEWER, team="support", actor="test")
    assert not roles("sam")


def test_a_superuser_is_an_admin_but_in_no_team_of_others():
    accounts.create_user("sam", PASSWORD, Role.ADMIN, team="finance")
    root = User.objects.create(username="root", is_superuser=True)
    accounts.set_role("root", Role.OPERATOR, team="support", actor="test")
    assert (Principal.for_user(root).role, Principal.for_user(root).approves_for) == (Role.ADMIN, ["support"])


def test_roles_are_read_from_the_primary_in_few_queries():
    group_roles.set_role("desk", Role.OPERATOR, team="support", actor="test")
    for name in "abcde":
        user = accounts.create_user(name, PASSWORD, Role.VIEWER)
        accounts.add_to_group(name, "desk", actor="test")
    with override_settings(DATABASE_ROUTERS=[ReadsFromAReplica()]), CaptureQueriesContext(connection) as queries:
        assert Principal.for_user(user).scope_for(Role.OPERATOR).teams == {"support"}
        assert groups.unknown([]) == []
        assert len(queries) == 1
        assert [each.roles.team_words for each in directory.describe(directory.listed())] == [
            {"support": "operator"}
        ] * 5
        assert len(queries) == 1 + 4


def test_an_approval_may_name_a_group_or_a_team_with_jobs_or_roles():
    engine.define(team="jobs")
    accounts.create_user("sam", PASSWORD, Role.OPERATOR, team="users")
    group_roles.set_role("desk", Role.ADMIN, team="groups", actor="test")
    tokens.create("ci", Role.OPERATOR, teams=["tokens"], actor="test")
    assert groups.unknown(["jobs", "users", "groups", "tokens", "desk", "Users"]) == ["Users"]


def test_the_standalone_app_lists_and_deletes_a_user_without_a_role():
    account("x", "viewer")
    steadybeat("user", "set-role", "x", "none")
    assert [(user["name"], user["role"]) for user in listed("user")] == [("x", None)]
    steadybeat("user", "delete", "x")
    steadybeat("user", "create", "x")


@pytest.mark.every_database
def test_in_a_host_only_those_with_some_role_are_listed_and_deleted(monkeypatch):
    stop_being_standalone(monkeypatch)
    account("customer")
    accounts.create_user("sam", PASSWORD, Role.VIEWER, team="support")
    assert [user["name"] for user in listed("user")] == ["sam"]
    assert [[user.username for user in directory.listed(text)] for text in ("SA", "cust", "\0")] == [["sam"], [], []]
    assert "no role" in steadybeat("user", "delete", "customer", status=1).stderr
    steadybeat("user", "delete", "sam")
