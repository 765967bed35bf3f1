"""Who may do what: roles, users and API tokens."""
