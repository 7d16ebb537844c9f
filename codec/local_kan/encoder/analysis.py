"""From samples to coefficients: everything that is chosen before the bitrate is settled."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neaf.codec.audio.recording import Recording
from neaf.codec.local_kan.encoder import psychoacoustics
from neaf.codec.local_kan.encoder.angles import fit_angles, rotate_weights
from neaf.codec.local_kan.encoder.bandwidth import band_gains
from neaf.codec.local_kan.encoder.block_means import under_windows
from neaf.codec.local_kan.encoder.block_switching import (
    JOIN_UNITS,
    BlockCost,
    choose_partition,
    fit_join,
)
from neaf.codec.local_kan.encoder.envelope import Envelope, envelope_of
from neaf.codec.local_kan.encoder.extrapolation import continuation
from neaf.codec.local_kan.encoder.presets import Config
from neaf.codec.local_kan.encoder.psychoacoustics import Listener, Masking, masking
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.decoder import scale
from neaf.codec.local_kan.format.grid import Floats, Ints, Partition
from neaf.codec.local_kan.format.noise import carrier
from neaf.codec.local_kan.format.stereo import rotate

ANGLE_CHANGE_BITS = 24.0
IMAGE_BITS = 42.0  # per second and band, for moving all the sound to the other side
# For tune=waveform, what a turn must save in each block and band. Turns that save less are chance,
# and make independent channels correlate.
CHANCE_BITS = 0.15
SHARED_POWER = 1.15  # makes up for the turned axis's own gain in activity
# Here the top octave hardly sways the choice of blocks, so that is made at half the rate.
HALVED_RATES_HZ = range(44_100, 48_001, 2)
_PREDICTED_FROM_UNITS = 32


@dataclass(frozen=True)
class Perceptual:
    """What `tune=listening` needs besides."""

    listener: Listener
    reference: float  # the chunk's loudness
    lambda_scale: float
    peakiness: Floats  # (blocks, channels, bands)
    envelope: Envelope
    carrier: Floats


@dataclass(frozen=True)
class Analysis:
    """A chunk in the terms that it is coded in. Only lambda is left to choose."""

    index: int
    signal: Floats  # (channels, span), with its joins folded
    partition: Partition
    angles: Ints
    coefficients: Floats  # turned by the angles
    weight: Floats  # (blocks, channels, bands): of squared error
    heard: Perceptual | None
    hints: Ints | None = None
    rdoq_scale: float = 1  # a factor on lambda, for the trellis alone


@dataclass(frozen=True)
class Analyser:
    recording: Recording
    config: Config

    @cached_property
    def basis(self) -> Basis:
        return Basis(self.config.grid, self.config.parameters.steepness)

    @property
    def chunk_count(self) -> int:
        return -(-self.recording.source.frames // self.config.grid.chunk_frames)

    def samples(self, index: int) -> Floats:
        """(channels, span): a chunk's own frames, as they are coded."""
        start, span = self._place(index)
        return self._faded(self._read(start, start + span), start)

    def analyse(self, index: int, lmbda: float, join_lambda: float) -> Analysis:
        """`join_lambda` must be the same for all chunks, so that neighbours agree on their join."""
        basis, grid, listening = self.basis, self.config.grid, self.config.tuning.listening
        (start, span), listener = self._place(index), self.config.listener
        extended, masks = self._masked(start, span)
        joins = self._join(index, join_lambda), self._join(index + 1, join_lambda)
        partition = self._partition(extended, masks, joins, lmbda)
        signal = basis.fold_joins(extended, partition)
        envelope = listener and envelope_of(signal, grid, masks.reference, listener)
        coefficients, bins = (
            basis.analyse(signal.copy(), partition),
            grid.band_bins(partition.lengths),
        )
        weight = under_windows(masks.weight, grid, partition.blocks)
        weighted, image_bits = weight * np.float32(lmbda), listening * IMAGE_BITS / grid.rate
        bits = ANGLE_CHANGE_BITS, image_bits, CHANCE_BITS * (not listening)
        angles = fit_angles(coefficients, partition.bounds, bins, weighted, *bits)
        apart = self._activity(coefficients, partition, weighted)
        rotate(coefficients, partition.bounds, bins, angles, 1)
        weight, heard = rotate_weights(weight, angles), None
        if listener and envelope:
            # A sound that two channels share is heard once, and needs no less noise than in one.
            joint = self._activity(coefficients, partition, weight * np.float32(lmbda))
            shared = min(max(apart / joint, 1), 2) ** SHARED_POWER
            peakiness = psychoacoustics.peakiness(coefficients, partition.bounds, bins)
            noise = carrier(basis, partition, len(signal), index)
            heard = Perceptual(listener, masks.reference, 1 / shared, peakiness, envelope, noise)
        return Analysis(index, signal, partition, angles, coefficients, weight, heard)

    def _partition(
        self, extended: Floats, masks: Masking, joins: tuple[int, int], lmbda: float
    ) -> Partition:
        grid, basis, factor = self.config.grid, self.basis, 1
        span = extended.shape[1] - 2 * grid.overlap_frames
        if self.config.listener and grid.rate in HALVED_RATES_HZ:
            spectra = basis.to_short(extended.copy(), grid.hop)
            basis, factor = Basis(replace(grid, rate=grid.rate // 2), basis.steepness), 2
            extended = basis.from_short(np.ascontiguousarray(spectra[..., : grid.hop // 2]))
            weight, loudness = (
                each[..., : basis.grid.bands].copy() for each in (masks.weight, masks.loudness)
            )
            masks = Masking(weight, loudness, masks.reference)
        cost = BlockCost(extended, basis, masks, lmbda, self.config.tuning)
        joins, sweeps = (
            (joins[0] // factor, joins[1] // factor),
            self.config.preset.partition_sweeps,
        )
        found = choose_partition(cost, span // factor, joins, sweeps)
        return Partition(found.bounds * factor, found.overlap * factor)

    def _activity(self, coefficients: Floats, partition: Partition, weight: Floats) -> float:
        """About how many coefficients are worth coding."""
        bins, tuning = self.config.grid.band_bins(partition.lengths), self.config.tuning
        return float(band_gains(coefficients, partition.bounds, bins, weight, tuning)[1].sum())

    def _place(self, index: int) -> tuple[int, int]:
        grid = self.config.grid
        return grid.start(index), grid.span(self.recording.source.frames, index)

    def _join(self, index: int, lmbda: float) -> int:
        """The overlap of the boundary where chunk `index` begins."""
        if index in (0, self.chunk_count):
            return 0
        start, span = self._place(index)
        room = min(JOIN_UNITS * self.config.grid.unit, 1 << span.bit_length() - 1)
        extended, masks = self._masked(start - room, 2 * room)
        return fit_join(BlockCost(extended, self.basis, masks, lmbda, self.config.tuning), room)

    def _masked(self, start: int, span: int) -> tuple[Floats, Masking]:
        """Some frames with their margins, and what errors in them cost."""
        grid = self.config.grid
        extended = self._read(start - grid.overlap_frames, start + span + grid.overlap_frames)
        masks = masking(extended, grid, self.config.listener)
        for end in (0, self.recording.source.frames - 1) if self.config.listener else ():
            if start <= end < start + span:
                psychoacoustics.weigh_seam(masks.weight, grid, end - start + grid.overlap_frames)
        return self._faded(extended, start - grid.overlap_frames), masks

    def _read(self, start: int, stop: int) -> Floats:
        """With a lead, the recording goes on past its ends as it would most likely have."""
        samples, frames = self._scaled(start, stop), self.recording.source.frames
        if self.config.grid.lead:
            known = min(_PREDICTED_FROM_UNITS * self.config.grid.unit, frames)
            if start < 0:
                samples[:, :-start] = continuation(self._scaled(0, known)[:, ::-1], -start)[:, ::-1]
            if stop > frames:
                last = self._scaled(frames - known, frames)
                samples[:, frames - stop :] = continuation(last, stop - frames)
        return samples

    def _scaled(self, start: int, stop: int) -> Floats:
        samples = np.ascontiguousarray(self.recording.read(start, stop).T)
        return scale(samples, -self.config.parameters.octaves)

    def _faded(self, samples: Floats, start: int) -> Floats:
        """In place: what lies past the recording's ends dies away within the lead."""
        lead, frames = self.config.grid.lead, self.recording.source.frames
        before, after = samples[:, : max(-start, 0)][:, ::-1], samples[:, frames - start :]
        for outside in (before, after) if lead else ():
            progress = np.minimum(np.arange(outside.shape[1]) / lead, 1)
            outside *= 1 - progress + np.sin(2 * np.pi * progress) / (2 * np.pi)
        return samples
