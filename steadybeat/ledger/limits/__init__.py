"""What `runs.places` is built on: which places a run needs, and which of them are free."""
