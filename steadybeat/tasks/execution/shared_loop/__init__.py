"""`per_process`: many enqueued runs of one async job execute at once, on one event loop of a process.

A `Group` is those runs, from the first claim until the process has none left. The main thread runs the event loop. A
second thread records outcomes and claims (`exchanging`), and `run_monitor`'s threads flush logs and enforce deadlines.
"""
