"""The HTTP API, its durable jobs and their worker, and the page."""
