"""Joins schedulers declared in code to beats and workers."""
