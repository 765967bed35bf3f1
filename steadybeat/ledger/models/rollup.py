"""Counts of outcomes that outlive pruning."""
