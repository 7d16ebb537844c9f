"""Audio files and arrays: reading, writing, tags, channel layouts and resampling."""
