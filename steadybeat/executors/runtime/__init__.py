"""Executes a run: calls user code, captures its log, and splits the run into parts. Start at `runner`."""
