"""Everything that touches Celery. Three modules show what runs where:

- `wiring`: what every process connects when Django starts.
- `beat`: a beat's start-up steps, recurring duties and firing loop.
- `worker.bootstrap`: a worker's start-up steps, recurring duties and shutdown.

This file must contain no code, because a host's `autodiscover_tasks()` imports it.
"""
