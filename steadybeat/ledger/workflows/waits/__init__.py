"""Steps that wait. Their runs are in the stage `waiting`, hold no worker, and are read only when something wakes them.

A wait may begin while what it waits for is being committed, so that neither transaction sees the other. Both
therefore write a `Wakeup`, which is handled after its commit. The later of the two sees both.
"""
