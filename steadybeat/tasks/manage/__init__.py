"""The built-in executor `manage`. It needs Django, which the `executors` package cannot import."""
