"""Routing alerts to channels, and sending them."""
