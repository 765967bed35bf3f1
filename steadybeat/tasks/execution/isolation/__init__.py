"""Keeps what a body does to its process from harming other runs. `scope` puts the steps in order."""
