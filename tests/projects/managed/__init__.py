"""An app with a management command, and a host project around it."""
