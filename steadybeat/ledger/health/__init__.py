"""Finds what is amiss without waiting for a beat to notice. It only reads."""
