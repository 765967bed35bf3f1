"""Flower, behind the console's logins."""
