"""What happens in a worker's pool process: executing a run and recording its outcome."""
