"""Consecutive segments of a recording, scaled for their networks and on the fitting device."""

import numpy as np
import torch
from torch import Tensor

from neaf.codec.audio.recording import Recording
from neaf.codec.paper.encoder.allocation import read_segments
from neaf.codec.paper.encoder.hearing import error_weights
from neaf.codec.paper.encoder.plan import Plan
from neaf.codec.paper.encoder.shaping import fit_shaping
from neaf.codec.paper.encoder.training import TrainingSet
from neaf.codec.paper.format.network import shaping_edges
from neaf.codec.paper.format.segmentation import Doubles
from neaf.codec.paper.format.syntax import GAINS_PER_OCTAVE

_FAINTEST = 1e-9  # of the recording's peak: a segment below this is left silent
_MASKING = 0.5  # where noise has no frequency, its power follows this power of the signal's


class SegmentBatch:
    """Energies and errors here are sums of squares, with the recording's peak at 1."""

    def __init__(self, recording: Recording, plan: Plan, chunks: range, device: str) -> None:
        segmentation = plan.segmentation
        self.segmentation, self.chunks = segmentation, chunks
        segments = segmentation.segments_of(chunks)
        audio = read_segments(recording, segmentation.hop, segmentation.span, segments)
        offsets = np.arange(segmentation.span, dtype=np.float64)
        windows = segmentation.windows(segments, offsets)[:, None]
        targets = audio * windows if segmentation.periodic else audio

        def moved(array: Doubles) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=device)

        peaks, unit = np.abs(targets).max(2), recording.peak or 1
        self.live = (peaks > _FAINTEST).astype(np.int64)
        loudest = np.maximum(peaks.max(1), _FAINTEST) * unit
        self.gains = np.ceil(GAINS_PER_OCTAVE * np.log2(loudest)).astype(np.int64)
        self.scales = moved(np.exp2(self.gains / GAINS_PER_OCTAVE)[:, None, None] / unit)
        self.windows, signal = moved(windows * self.live[..., None]), moved(targets)
        times = torch.tensor(segmentation.times(offsets), device=device)

        heard = plan.listening and plan.from_spectrum
        weights = error_weights(recording, segmentation, segments, heard).to(device)
        by_frequency, self.shaping = weights.even(), signal.new_zeros(len(segments), 0)
        if segmentation.shaped:  # the envelope is fixed, so the fit can take it for a window
            self.shaping, _ = fit_shaping(signal, weights, plan.noise)
            envelope = shaping_edges(self.shaping)[1](times)
            signal, self.windows = signal / envelope, self.windows * envelope
            by_frequency = weights.under(envelope.square()) / envelope.square().mean(2)
        elif plan.listening and not heard:
            by_frequency *= (signal.square().mean((1, 2))[:, None] + 1e-20) ** -_MASKING
        self.tolerance = by_frequency.rsqrt()  # the noise allowed at each frequency, in amplitude
        self.examples = TrainingSet(times, signal / self.scales, self.windows.square())
        self.energy = self.errors(torch.zeros_like(self.windows))[1]

    def errors(self, outputs: Tensor) -> tuple[float, float]:
        """The error as the tune weighs it, and a tight bound on the batch's part of the plain."""
        errors = ((outputs - self.examples.targets) * self.windows * self.scales).double()
        errors = errors.nan_to_num(1e30, 1e30, 1e30)
        spectra = torch.view_as_real(torch.fft.rfft(errors, norm="ortho"))
        weighted = 2 * (spectra.square().sum((1, 3)) / self.tolerance.square()).sum()
        heads, tails = (
            errors[..., : self.segmentation.overlap],
            errors[..., self.segmentation.hop :],
        )
        total = errors.square().sum() + 2 * (heads[1:] * tails[:-1]).sum()
        if self.chunks.start > 0:  # the other half of these joins is in another batch
            total += heads[0].square().sum()
        if self.chunks.stop < self.segmentation.chunk_count:
            total += tails[-1].square().sum()
        return float(weighted), float(total)
