"""Everything that is served over HTTP: pages, the REST API, metrics, health checks and Flower."""
