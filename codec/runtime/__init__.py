"""What the codec runs on: compiled kernels, threads, devices and checkpoints."""
