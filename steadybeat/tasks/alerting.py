"""Runs the alert duties in beats and workers."""
