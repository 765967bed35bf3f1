"""Puts pydantic's errors into plain words."""
