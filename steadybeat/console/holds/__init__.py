"""The pages for holds."""
