"""Finds runs by a filter, and jobs and runs by text."""
