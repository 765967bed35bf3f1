"""Operator actions on many jobs or runs at once. Each reports what it did, and all that it refused."""
