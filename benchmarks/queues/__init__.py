"""Enqueued runs, beside the task queues that live in PostgreSQL.

Each `with_*` module has one product's steps. They run in processes of their own, on one server with stock settings.
Every table is logged, every commit waits for the disk, and every product keeps a record of each finished job.
"""
