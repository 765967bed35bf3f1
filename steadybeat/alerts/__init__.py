"""Alert rules, their outbox and its channels."""
