"""Checks a job's definition and its settings."""
