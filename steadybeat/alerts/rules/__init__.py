"""The rules that open and close incidents."""
