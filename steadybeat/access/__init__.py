"""Who may do what: principals, authentication, roles, users and API tokens."""
