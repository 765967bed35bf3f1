"""What the commands that act on many jobs or runs print. Import these only after `open_ledger`."""
