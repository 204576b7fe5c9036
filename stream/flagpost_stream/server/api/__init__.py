"""The `/v1` routes, the health checks and the metrics endpoint."""
