"""What a worker's process may start next, once it has finished a run."""
