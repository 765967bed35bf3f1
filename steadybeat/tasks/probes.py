"""Lets an orchestrator see whether a beat or a worker is making progress."""
