"""The ledger's connections under a project's database options, and the smoke test that `check` runs on them."""

import re
import threading
from contextlib import contextmanager

import pytest
from django.apps import apps
from django.db import connection

from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Job, Marker
from steadybeat.ledger.transaction import transaction
from steadybeat.ledger.upkeep import due
from tests.support import databases, engine
from tests.support.commands import steadybeat


@pytest.fixture
def reconnect(db, monkeypatch):
    monkeypatch.setattr(sql, "_tables", {})  # They keep the zone of their first connection.

    def with_settings(options=None, **settings):
        databases.connect_to(db)
        connection.settings_dict["OPTIONS"].update(options or {})
        connection.settings_dict.update(settings)

    yield with_settings
    databases.connect_to(db)


@contextmanager
def either_connection(is_own):
    with database.own_connection() if is_own else connection.cursor():
        yield


def commit_elsewhere(name):
    def create():
        Marker.objects.create(name=name)
        connection.close()

    (thread := threading.Thread(target=create)).start()
    thread.join()


@pytest.mark.parametrize("is_own", [True, False], ids=["a beat's or a worker's", "the project's"])
@pytest.mark.parametrize(
    ("vendor", "options"),
    [
        ("postgres", {"isolation_level": 3}),
        ("postgres", {"options": "-c default_transaction_isolation=serializable"}),
        ("mariadb", {"isolation_level": "repeatable read"}),
        ("mariadb", {"isolation_level": None}),
    ],
)
def test_a_transaction_sees_what_others_commit_meanwhile(reconnect, options, is_own):
    reconnect(options)
    with either_connection(is_own), transaction():
        assert not Marker.objects.exists()
        commit_elsewhere("later")
        assert Marker.objects.exists()


@pytest.mark.stacks("mariadb")
def test_an_init_command_is_left_as_it_is(reconnect):
    reconnect({"init_command": "SET @shop = 7; -- of the project"})
    with database.own_connection():
        assert sql.fetch("SELECT @shop, @@idle_transaction_timeout") == [(7, database.IDLE_TRANSACTION_SECONDS)]


@pytest.mark.stacks("redis")
def test_beats_and_workers_assume_the_project_s_role(reconnect):
    reconnect({"assume_role": "pg_read_all_data"})
    with database.own_connection():
        assert sql.fetch("SELECT current_user::text") == [("pg_read_all_data",)]


@pytest.mark.every_database
def test_duties_fall_due_on_time_in_a_database_with_a_zone_of_its_own(reconnect):
    reconnect(TIME_ZONE="Asia/Tokyo")
    engine.define()
    Job.objects.update(prune_at=database.now())
    with database.own_connection():
        assert due.has_prunable_jobs()


@pytest.mark.every_database
def test_check_leaves_no_row_and_fires_no_job(db):
    def rows():
        return {model: list(model.objects.values()) for model in apps.get_app_config("steadybeat").get_models()}

    engine.define(schedule="@daily")
    Job.objects.update(next_run_at=database.now())
    before = rows()
    steadybeat("check")
    assert rows() == before


@pytest.mark.parametrize(
    ("vendor", "options"),
    [
        ("postgres", {"options": "-c default_transaction_read_only=on"}),
        ("mariadb", {"init_command": "SET SESSION TRANSACTION READ ONLY"}),
        ("sqlite", {"init_command": "PRAGMA query_only = ON"}),
    ],
)
def test_check_fails_on_a_database_that_answers_but_could_not_fire(reconnect, options):
    reconnect(options)
    assert re.search("failed +database +beat and workers could not fire", steadybeat("check", status=1).stdout)
