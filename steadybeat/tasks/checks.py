"""Django system checks for settings that cannot work."""
