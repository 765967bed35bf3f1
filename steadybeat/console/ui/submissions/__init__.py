"""What becomes of a form that is sent twice, or that cannot be acted on for now."""
