"""Decides when a worker takes messages from the broker, so that no run waits in a worker that cannot start it."""
