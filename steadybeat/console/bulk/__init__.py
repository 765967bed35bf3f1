"""The console's actions on many jobs or runs at once."""
