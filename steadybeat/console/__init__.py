"""Pages, REST API, metrics and health."""
