"""The ledger's side of the bridge to django-celery-beat and `beat_schedule`. It imports no django-celery-beat code.

- A *row* is a `PeriodicTask`. `tasks.bridge` reads it, and passes it here as a `RowImage`.
- Each row has a *job*, which fires like any other. `sync` creates and updates the job, `next_slot` plans its next run,
  and `policies` sets what the row has no field for.
- A *mirror* links a row to its job. It holds the row's digest at the last sync, and which runs are already counted in
  the row (`run_counts`).
- The *handover* records who fires the rows: Steadybeat, or the *stock* scheduler, which is django-celery-beat's own.
  The moment at which Steadybeat takes over is the *switch*.
- An *entry* is an item of `beat_schedule`. An entry without a row is a job declared in code (`entry_jobs`).

`custom_schedulers` and `send_guard` serve beats that run another scheduler. `poll` and `sync_context` hold the queries
that run often enough to be written in SQL.
"""
