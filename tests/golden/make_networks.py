"""The golden bitstreams of `fourier-kan` and `neff-sine`: `python -m tests.golden.make_networks`.

It only adds what is missing, and so only to version 2.
"""

from pathlib import Path
from unittest.mock import patch

import numpy as np

from neaf.codec import encode
from neaf.codec.bitstream.container import Container
from neaf.codec.paper.encoder import plan
from neaf.codec.paper.format import syntax
from neaf.codec.paper.format.segmentation import Segmentation
from neaf.spec.architecture import ACTIVATIONS
from tests.golden.vectors import add_missing
from tests.signals import music, tone

FOLDERS = {1: Path(__file__).parent / "networks", 2: Path(__file__).parent / "networks-2"}
RATE = 4000


def gappy_stereo():
    """Two chunks, with a silent segment and a channel that falls silent."""
    audio = music(0.6, RATE, channels=2)
    audio[700:1300], audio[1900:, 1] = 0, 0
    return audio


def gliding():
    """A voice that rises and swells, so that both shaping edges have work."""
    t = np.arange(RATE // 2) / RATE
    voice = sum(np.sin(2 * np.pi * k * (110 * t + 120 * t**2)) / k for k in range(1, 8))
    return (0.3 * voice * (1.1 + np.sin(70 * t)) / 2).astype("f4")


def chosen(model, text, channels=1):
    audio = np.stack([tone(0.04, RATE, hz=50 + 20 * c) for c in range(channels)], 1)
    return audio, {"model": model, "architecture": f"width=6,depth=2,segment=0.02,{text}"}


VERSION_1 = {
    "fourier-kan": (gappy_stereo(), {"model": "fourier-kan", "bitrate": 16}),
    "fourier-kan-one-segment": (music(0.05, RATE), {"model": "fourier-kan", "snr": 70}),
    "neff-sine": (gappy_stereo(), {"model": "neff-sine", "bitrate": 16}),
    "kan-series": chosen("fourier-kan", "harmonics=8:3:2"),
    "kan-neff-mu-law": chosen(
        "fourier-kan", "encoding=neff,frequencies=2,harmonics=2:2:1,head=mu-law"
    ),
    "kan-b-spline-rff": chosen("fourier-kan", "basis=b-spline,encoding=rff,frequencies=4,sigma=1"),
    "siren-a-law": chosen("neff-sine", "encoding=identity,first_omega=9,omega=4,head=a-law", 2),
    "given-a-and-b": chosen("neff-sine", "activation=super-gaussian,a=0.8,b=1.5"),
    **{f"activation-{name}": chosen("neff-sine", f"activation={name}") for name in ACTIVATIONS},
}
VERSION_2 = {
    **{name: VERSION_1[name] for name in ("fourier-kan", "neff-sine", "kan-series", "siren-a-law")},
    "fourier-kan-gliding": (gliding(), {"model": "fourier-kan", "snr": 30}),
    "neff-sine-gliding": (gliding(), {"model": "neff-sine", "snr": 45}),
}
VECTORS = {1: VERSION_1, 2: VERSION_2}


def symbols_of(data):
    """Every integer that the chunks hold, in one row."""
    container = Container(data)
    header = container.header
    segmentation = Segmentation.read(header, container.weights)
    chunks = [syntax.read(segmentation, i, container.payload(i)) for i in range(header.chunk_count)]
    return np.concatenate([array.ravel() for chunk in chunks for array in chunk])


def make(name):
    audio, options = VERSION_2[name]
    with patch.object(plan, "CHUNK_FRAMES", 1200):
        return encode(audio, RATE, device="cpu", effort="fast", **options)


if __name__ == "__main__":
    add_missing(FOLDERS[2] / "expected.npz", VERSION_2, make, symbols_of)
