"""The routes for users, groups and tokens, which are all for global admins."""
