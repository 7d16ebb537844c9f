"""What the bitstreams of all models share: the container, its size, and the range coder."""
