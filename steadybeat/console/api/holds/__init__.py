"""The routes for holds."""
