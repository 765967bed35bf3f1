"""Tells whether Django's tests are running, and their transactions from those of the code under test."""

import sys

from steadybeat.ledger.db import database

has_scratch_ledger = False


def is_under_test() -> bool:
    """True after `setup_test_environment`, which both `manage.py test` and pytest-django call, and while a test
    has a scratch ledger.
    """
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return has_scratch_ledger or hasattr(state, "saved_data")


def is_in_callers_transaction() -> bool:
    """The transactions in which `TestCase` wraps a test do not count, since the code under test has not opened them."""
    return not all(getattr(block, "_from_testcase", False) for block in database.connection().atomic_blocks)
