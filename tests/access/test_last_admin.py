"""No change removes the last admin, unless it is forced."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django import db as django_db
from django.contrib.auth.models import User

from steadybeat.access import accounts, directory, group_roles, tokens
from steadybeat.access.granting import LastAdminError
from steadybeat.access.roles import Role
from tests.support.access import steadybeat, trail
from tests.support.console import PASSWORD, account, quick_hashing


@pytest.mark.parametrize(
    "command",
    ["user delete ann", "user set-role ann operator", "user remove-from-group ann leads", "group set-role leads none"],
)
def test_the_last_admin_goes_only_by_force(db, command):
    account("ann", "viewer" if "leads" in command else "admin")
    if "leads" in command:
        group_roles.set_role("leads", Role.ADMIN, actor="test")
        accounts.add_to_group("ann", "leads", actor="test")
    # None of these can take her place.
    User.objects.create(username="left", is_superuser=True, is_active=False)
    User.objects.create(username="sso:from a provider that is no longer set up", is_superuser=True)
    tokens.create("ci", Role.ADMIN, actor="test")
    with quick_hashing():
        accounts.create_user("sam", PASSWORD, Role.ADMIN, team="support")
    refusal = steadybeat(*command.split(), status=1).stderr
    assert "would remove the last admin; make someone else an admin first, or add --force" in refusal
    assert (directory.get_account("ann").roles.everywhere, trail()) == (Role.ADMIN, [])
    steadybeat(*command.split(), "--force")
    assert not directory.has_admin()
    steadybeat("user", "delete", "sam")


@pytest.mark.every_database
def test_of_two_admins_who_remove_each_other_at_once_one_stays(db, monkeypatch):
    both_have_looked = threading.Barrier(2)

    def has_admin_at_the_worst_time(has_admin=directory.has_admin):
        answer = has_admin()
        with suppress(threading.BrokenBarrierError):
            both_have_looked.wait(0.3)
        return answer

    def remove(name):
        try:
            accounts.delete_user(name, actor="test")
        except LastAdminError:
            return name
        finally:
            django_db.connections.close_all()

    names = [account(name, "admin").username for name in ("ann", "bob")]
    monkeypatch.setattr(directory, "has_admin", has_admin_at_the_worst_time)
    with ThreadPoolExecutor(2) as pool:
        kept = list(filter(None, pool.map(remove, names)))
    assert [user.username for user in User.objects.all()] == kept != []
