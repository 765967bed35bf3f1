"""The Django site that serves the console when Steadybeat runs without a host project."""
