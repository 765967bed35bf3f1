"""Holds: for a while, nothing new starts.

`holding` begins and ends them. `marking` copies them to `Job.on_hold`, which is all that firing, the gate and the fast
paths read, so these need no statement for holds. `timeouts` keeps a hold from failing the workflows that it stops.
"""
