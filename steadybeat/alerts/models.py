"""Incidents, alerts and their deliveries."""
