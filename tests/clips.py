"""Bitstreams that several test files read, each fitted once."""

from functools import cache

from neaf.codec import decode, encode
from tests.signals import music

LONG_S, LONG_RATE = 36, 8_000
LONG_AUDIO = music(LONG_S, LONG_RATE, 2)


@cache
def long_bitstream():
    """Several chunks."""
    return encode(LONG_AUDIO, LONG_RATE, bitrate=24, tune="waveform", effort="fast")


@cache
def short_bitstream():
    """One chunk, and tags."""
    return encode(music(0.25, 16_000), 16_000, bitrate=12, tags={"title": "Café"})


def round_trip(samples, rate, **options):
    return decode(encode(samples, rate, **options)).samples
