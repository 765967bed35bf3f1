"""Sentry events and cron monitors."""
