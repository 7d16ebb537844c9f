"""`local-kan`, the default model: a transform codec with networks fitted to each clip."""
