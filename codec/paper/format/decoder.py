"""Decoding: run each segment's network and add up the windowed results."""

import numpy as np
import torch
from numpy.typing import NDArray

from neaf.codec.audio.recording import Samples
from neaf.codec.bitstream.container import Header
from neaf.codec.model import Cost, LayerInfo
from neaf.codec.paper.format import syntax
from neaf.codec.paper.format.network import ENVELOPE_TERMS, WARP_TERMS, activation_limit, evaluate
from neaf.codec.paper.format.segmentation import Doubles, Segmentation
from neaf.codec.runtime.device import torch_defaults
from neaf.codec.runtime.threads import check_cancelled

_HUGE = 1e38  # nearly float32's largest
# Measured: for each of a chunk's weights, each value that comes out, and each activation held.
_WEIGHT_BYTES, _WEIGHT_S = 40, 3e-8
_VALUE_BYTES, _VALUE_S = 24, 1e-7
_FRAME_BYTES = 32  # its time and its window
_ACTIVATION_BYTES = 24
_WORK_S = 4e-11  # see Architecture.work
_FEATURE_WORK = 400  # for each value of the encoding, and each feature of a KAN's input
_SHAPING_WORK = 2500
_SEGMENT_S = 1e-3  # to build its network, which `evaluate` does for each


class SegmentedField:
    def __init__(self, segmentation: Segmentation, device: str) -> None:
        self.segmentation, self.device = segmentation, device
        self.overlap_frames = segmentation.overlap

    @property
    def layers(self) -> list[LayerInfo]:
        """Shapes are (inputs, outputs), with the harmonics after them for a Fourier-KAN."""
        a, layers = self.segmentation.architecture, []
        for index, (inputs, features, outputs) in enumerate(
            a.layer_sizes(self.segmentation.source.channels)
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
        if self.segmentation.shaped:
            layers.insert(0, LayerInfo("time-warp", (1, 1, WARP_TERMS)))
            layers.append(LayerInfo("envelope", (1, 1, ENVELOPE_TERMS)))
        if a.head != "linear":
            layers.append(
                LayerInfo(f"{a.head}-softmax", (outputs, self.segmentation.source.channels))
            )
        return layers

    def cost(self, frames: int, positions: int | None) -> Cost:
        layout, channels = self.segmentation, self.segmentation.source.channels
        shape, segments = layout.architecture, min(layout.chunk_segments, layout.segment_count)
        weights = segments * shape.weight_count(channels)
        points = (positions or frames) * layout.span // layout.hop
        sizes = shape.layer_sizes(channels)[shape.starts_with_series :]
        features = sum(inputs * each for inputs, each, _ in sizes if each > 1)
        features += 0 if shape.encoding == "identity" else 2 * shape.frequency_count
        work = shape.work(channels) + _FEATURE_WORK * features + _SHAPING_WORK * layout.shaped
        memory_bytes = _WEIGHT_BYTES * weights + points * (_FRAME_BYTES + _VALUE_BYTES * channels)
        memory_bytes += _ACTIVATION_BYTES * activation_limit("cpu")
        work_s = _WEIGHT_S * weights + points * (_VALUE_S * channels + _WORK_S * work)
        return Cost(memory_bytes, work_s + _SEGMENT_S * (segments if positions else 1))

    def render(self, index: int, payload: bytes) -> Samples:
        segmentation = self.segmentation
        segments = segmentation.segments_of(range(index, index + 1))
        symbols = syntax.read(segmentation, index, payload)
        frames = min(
            len(segments) * segmentation.hop,
            segmentation.source.frames - segments[0] * segmentation.hop,
        )
        audio = np.zeros((frames + 2 * segmentation.overlap, segmentation.source.channels))
        if len(live := np.flatnonzero(symbols.live.any(1))):
            offsets = np.arange(
                min(segmentation.span, frames + segmentation.overlap), dtype=np.float64
            )
            outputs = self._run(symbols.select(live), offsets)
            outputs *= segmentation.windows(segments, offsets)[live, None]
            for s, output in zip(live, outputs, strict=True):
                part = audio[segmentation.overlap + s * segmentation.hop :][: len(offsets)]
                part += output.T[: len(part)]
        return _single(audio)

    def evaluate(self, index: int, payload: bytes, positions: NDArray[np.float64]) -> Samples:
        segmentation = self.segmentation
        symbols = syntax.read(segmentation, index, payload)
        audio = np.zeros((len(positions), segmentation.source.channels))
        for s, segment in enumerate(segmentation.segments_of(range(index, index + 1))):
            start = segment * segmentation.hop
            part = slice(*np.searchsorted(positions, [start, start + segmentation.span]))
            if part.start < part.stop and symbols.live[s].any():
                offsets = positions[part] - start
                window = segmentation.windows(range(segment, segment + 1), offsets)
                audio[part] += (self._run(symbols.select(slice(s, s + 1)), offsets)[0] * window).T
        return _single(audio)

    @torch_defaults()
    def _run(self, symbols: syntax.Symbols, offsets: Doubles) -> Doubles:
        network = symbols.network(self.segmentation).to(self.device)
        times = torch.tensor(self.segmentation.times(offsets), device=self.device)
        outputs = evaluate(network, times, activation_limit(self.device), check_cancelled).cpu()
        # Forged weights can overflow. This keeps that quiet until the caller's range check.
        return np.asarray(outputs.nan_to_num(_HUGE).numpy() * symbols.amplitudes())


def open_weights(header: Header, weights: bytes, device: str) -> SegmentedField:
    return SegmentedField(Segmentation.read(header, weights), device)


def _single(audio: Doubles) -> Samples:
    return np.clip(audio, -_HUGE, _HUGE).astype(np.float32)
