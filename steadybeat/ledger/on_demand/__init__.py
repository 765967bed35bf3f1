"""Runs that someone asked for: who may give which parameters, what is shown of them, and running them again."""
