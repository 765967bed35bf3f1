"""Joins pools and futures to workers and to the ledger."""
