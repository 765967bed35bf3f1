"""Where features join a beat or a worker. A receiver that raises stops the start-up."""

from django.dispatch import Signal

modules_loaded = Signal()
"""With `app` and `sources`: users' modules, and what entry points offer. Once in a process."""

beat_starting = Signal()
"""With `app`, before the beat shows itself. A receiver refuses the start by raising ConfigError."""
beat_started = Signal()
"""With `app`, `beat` (the scheduler), `node` and `upkeep`, before the first tick."""

worker_started = Signal()
"""With `app`, `node` and `upkeep`, in a worker's main process, before it takes tasks."""

worker_stopped = Signal()
"""With `app` and `node`, in a worker's main process, after its last task."""
