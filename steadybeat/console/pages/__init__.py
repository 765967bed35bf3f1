"""The console's views, one module for each page or group of actions."""
