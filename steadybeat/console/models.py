"""API tokens, and the permissions behind the roles."""
