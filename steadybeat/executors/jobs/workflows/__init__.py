"""What a job with `steps` adds to the job model: its checks, and how its settings and secrets reach its steps."""
