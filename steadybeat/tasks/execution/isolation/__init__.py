"""Keeps what a body does to its process from affecting other runs. Start at `scope`, which orders the steps."""
