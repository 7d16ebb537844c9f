"""The life of a job, from admission to expiry, as API and workers both see it."""
