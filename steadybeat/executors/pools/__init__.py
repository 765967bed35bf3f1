"""Concurrent work inside one process: a thin layer on `concurrent.futures` and asyncio."""
