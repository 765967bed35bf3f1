"""Cron expressions: parsing each dialect, computing slots, and describing them."""
