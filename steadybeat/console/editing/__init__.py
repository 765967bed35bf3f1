"""The form in which a job is added or edited."""
