"""`enqueue` and its relatives, as application code calls them, and the hints that then wake workers.

The ledger's side is `ledger.enqueued`, and a worker's is `tasks.execution.pulling`.
"""
