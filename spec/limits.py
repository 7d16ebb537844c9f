"""Stated limits, checked before memory or time is spent."""

MAX_CHANNELS = 8
MIN_RATE_HZ = 100
MAX_RATE_HZ = 768_000
MAX_DURATION_S = 12 * 3600
MAX_BITRATE_KBPS = 20_000
MAX_SNR_DB = 120
