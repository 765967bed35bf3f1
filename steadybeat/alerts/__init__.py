"""Incidents, the rules that open them, and the delivery of their alerts."""
