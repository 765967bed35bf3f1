"""Stands in for beat and a worker while Django's tests run, on the test's own thread and connection.

Runs are real rows and pass the real gate, so only their delivery differs. `steadybeat.testing` is the public side.
"""
