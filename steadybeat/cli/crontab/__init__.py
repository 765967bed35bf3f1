"""Turns a crontab into a job file."""
