"""Runs that application code enqueues.

`adding` inserts them in the caller's transaction. They wait in `lines`, without a message each. A hint wakes a worker's
process, which takes them in the order of `rotation` and claims them through the gate (`pulling`). Most of them never
lock their job's row: `counts` updates that later. `sweeping` is beat's part.
"""
