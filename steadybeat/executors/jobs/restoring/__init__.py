"""Puts the stored secrets back where edited settings still hold their placeholders."""
