"""Prepared statements take the same SQL and parameters as Django's cursors."""

import pytest

from steadybeat.ledger import sql
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Status


@pytest.mark.every_database
def test_placeholders_by_position_and_by_name(db):
    with database.own_connection():
        for _ in range(3):  # The third call is prepared.
            assert sql.fetch("SELECT %s, '100%%s', %s", [Status.FAILED, "%s"]) == [("failed", "100%s", "%s")]
            assert sql.fetch("SELECT %(b)s, %(a)s, %(b)s", {"a": 1, "b": 2, "unused": 3}) == [(2, 1, 2)]
