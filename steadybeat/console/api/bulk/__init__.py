"""The API's actions on many runs at once."""
