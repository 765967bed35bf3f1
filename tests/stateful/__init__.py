"""A stateful property test of the ledger, on a fake clock."""
