"""The life of a run, from its creation to its outcome. `stages` is the state machine."""
