"""The life of a run, from its slot to its outcome. `stages` is the state machine."""
