"""What happens in a worker's main process: start-up, heartbeats, and taking messages."""
