"""Executing a run: calling users' code, capturing its log, and splitting it into parts."""
