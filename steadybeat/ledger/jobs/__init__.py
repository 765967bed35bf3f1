"""Saving, comparing and retiring job definitions."""
