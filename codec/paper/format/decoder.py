"""Decoding: run each segment's network and add up the windowed results."""

import numpy as np
import torch
from numpy.typing import NDArray

from neaf.codec.audio.recording import Samples
from neaf.codec.bitstream.container import Header
from neaf.codec.model import LayerInfo
from neaf.codec.paper import syntax
from neaf.codec.paper.layout import Floats, Layout
from neaf.codec.paper.network import evaluate, load_of

_HUGE = 1e38  # nearly float32's largest


class SegmentedField:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.overlap_frames = layout.overlap

    @property
    def layers(self) -> list[LayerInfo]:
        """Shapes are (inputs, outputs), with the harmonics after them for a Fourier-KAN."""
        a, layers = self.layout.architecture, []
        for index, (inputs, features, outputs) in enumerate(
            a.layer_sizes(self.layout.source.channels)
        ):
            if a.model == "neff-sine":
                kind = a.activation if index < a.depth else "linear"
                layers.append(LayerInfo(kind, (inputs * features, outputs)))
            elif a.basis == "fourier":
                layers.append(LayerInfo("fourier-kan", (inputs, outputs, features // 2)))
            else:
                layers.append(LayerInfo("b-spline-kan", (inputs, outputs, features)))
        if a.encoding != "identity":
            layers.insert(0, LayerInfo(a.encoding, (1, layers[0].shape[0])))
        if a.head != "linear":
            layers.append(LayerInfo(f"{a.head}-softmax", (outputs, self.layout.source.channels)))
        return layers

    def render(self, index: int, payload: bytes) -> Samples:
        layout = self.layout
        segments = layout.segments_of(range(index, index + 1))
        symbols = syntax.read(layout, index, payload)
        frames = min(len(segments) * layout.hop, layout.source.frames - segments[0] * layout.hop)
        audio = np.zeros((frames + 2 * layout.overlap, layout.source.channels))
        if len(live := np.flatnonzero(symbols.live.any(1))):
            offsets = np.arange(min(layout.span, frames + layout.overlap), dtype=np.float64)
            outputs = self._run(symbols[live], offsets)
            outputs *= layout.windows(segments, offsets)[live, None]
            for s, output in zip(live, outputs, strict=True):
                part = audio[layout.overlap + s * layout.hop :][: len(offsets)]
                part += output.T[: len(part)]
        return _single(audio)

    def evaluate(self, index: int, payload: bytes, positions: NDArray[np.float64]) -> Samples:
        layout = self.layout
        symbols = syntax.read(layout, index, payload)
        audio = np.zeros((len(positions), layout.source.channels))
        for s, segment in enumerate(layout.segments_of(range(index, index + 1))):
            start = segment * layout.hop
            part = slice(*np.searchsorted(positions, [start, start + layout.span]))
            if part.start < part.stop and symbols.live[s].any():
                offsets = positions[part] - start
                window = layout.windows(range(segment, segment + 1), offsets)
                audio[part] += (self._run(symbols[s : s + 1], offsets)[0] * window).T
        return _single(audio)

    def _run(self, symbols: syntax.Symbols, offsets: Floats) -> Floats:
        network = self.layout.network(len(symbols.live))
        for parameter, weight in zip(
            network.parameters(), symbols.weights(self.layout), strict=True
        ):
            parameter.data = weight
        outputs = evaluate(network, torch.from_numpy(self.layout.times(offsets)), load_of("cpu"))
        # Forged weights can overflow. This keeps that quiet until the caller's range check.
        return np.asarray(outputs.nan_to_num(_HUGE).numpy() * symbols.amplitudes())


def open_weights(header: Header, weights: bytes) -> SegmentedField:
    return SegmentedField(Layout.read(header.model, header.source, weights, header.chunk_frames))


def _single(audio: Floats) -> Samples:
    return np.clip(audio, -_HUGE, _HUGE).astype(np.float32)
