"""Recurring duties: recovering from lost workers and messages, and pruning history."""
