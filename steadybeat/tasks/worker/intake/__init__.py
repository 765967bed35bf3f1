"""Decides when a worker takes messages from the broker, so that no run waits in one that cannot start it."""
