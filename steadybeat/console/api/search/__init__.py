"""Filters for runs, and the search in their logs."""
