"""Takes over what Celery's and django-celery-beat's schedulers would fire: `PeriodicTask` rows and `beat_schedule`.

Each *row* gets a *job*, which fires like any other. A *mirror* links the two, and the *handover* records whether
Steadybeat or the *stock* scheduler (django-celery-beat's own) fires the rows. `ledger.bridge` stores all of that.

- Row to job: `table` reads rows and `translation` converts them. `on_save` syncs a row when it is saved, and
  `reconcile` finds all other changes.
- Job to row: `write_back` updates last runs and run counts. `duties` runs it and `reconcile` in a beat.
- `beat_schedule` turns that setting's *entries* into jobs, except those that `copied_entries` copies to rows.
- `other_beats` handles beats that run another scheduler.
"""
