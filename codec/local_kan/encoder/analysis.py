"""From samples to coefficients: everything that is fitted before the bitrate is average."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neaf.codec.audio.recording import Recording
from neaf.codec.local_kan.encoder.angles import fit_angles, rotate_weights
from neaf.codec.local_kan.encoder.block_switching import BlockCost, choose_partition, fit_join
from neaf.codec.local_kan.encoder.envelope import Envelope, envelope_of
from neaf.codec.local_kan.encoder.presets import Config
from neaf.codec.local_kan.encoder.psychoacoustics import masking, under_windows
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.decoder import scale
from neaf.codec.local_kan.format.grid import Floats, Grid, Ints, Partition
from neaf.codec.local_kan.format.noise import carrier
from neaf.codec.local_kan.format.stereo import rotate

ANGLE_CHANGE_BITS = 14.9
IMAGE_BITS = 35.1  # per second and band, for moving all the sound to the other side
# For tune=waveform, what a turn must save in each block and band. Turns that save less are chance,
# and make independent channels correlate.
CHANCE_BITS = 0.15
_JOIN_UNITS = 64  # a join's overlap is judged on blocks of this length


@dataclass(frozen=True)
class Perceptual:
    """What `tune=listening` needs besides."""

    reference: float  # the chunk's loudness
    envelope: Envelope
    carrier: Floats


@dataclass(frozen=True)
class Analysis:
    """A chunk in the terms that it is coded in. Only lambda is left to choose."""

    index: int
    grid: Grid
    partition: Partition
    angles: Ints
    coefficients: Floats  # (channels, span), turned by the angles
    target: Floats  # what the quantised values should come near: the coefficients, unless refined
    weight: Floats  # (blocks, channels, bands): the weight of squared error, up to a factor
    heard: Perceptual | None
    hints: Ints | None = None
    rdoq_scale: float = 1  # a factor on the lambda, for the choice of quantised values alone


@dataclass(frozen=True)
class Analyser:
    recording: Recording
    config: Config

    @cached_property
    def basis(self) -> Basis:
        return Basis(Grid(self.recording.source.rate), self.config.parameters.steepness)

    @property
    def chunk_count(self) -> int:
        return -(-self.recording.source.frames // self.basis.grid.chunk_frames)

    def samples(self, index: int) -> Floats:
        """(channels, span): a chunk's own frames, as they are coded."""
        start, grid = index * self.basis.grid.chunk_frames, self.basis.grid
        return self._read(start, start + grid.span(self.recording.source.frames, index))

    def analyse(self, index: int, lmbda: float, join_lambda: float) -> Analysis:
        """`join_lambda` must be the same for all chunks, so that neighbours agree on their join."""
        basis, grid, listening = self.basis, self.basis.grid, self.config.tuning.listening
        span = grid.span(self.recording.source.frames, index)
        extended = self._extended(index * grid.chunk_frames, span)
        masks = masking(extended, grid, listening)
        joins = self._join(index, join_lambda), self._join(index + 1, join_lambda)
        partition = choose_partition(
            BlockCost(extended, basis, masks, lmbda, self.config.tuning),
            span,
            joins,
            self.config.preset.partition_sweeps,
        )
        signal, heard = basis.fold_joins(extended, partition), None
        if listening:
            envelope = envelope_of(signal, grid, masks.reference)
            heard = Perceptual(
                masks.reference, envelope, carrier(basis, partition, len(signal), index)
            )
        coefficients, bins = basis.analyse(signal, partition), grid.band_bins(partition.lengths)
        weight = under_windows(masks.weight, grid, partition.blocks)
        weighted, image_bits = weight * np.float32(lmbda), listening * IMAGE_BITS / grid.rate
        bits = ANGLE_CHANGE_BITS, image_bits, CHANCE_BITS * (not listening)
        angles = fit_angles(coefficients, partition.bounds, bins, weighted, *bits)
        rotate(coefficients, partition.bounds, bins, angles, 1)
        weight = rotate_weights(weight, angles)
        return Analysis(index, grid, partition, angles, coefficients, coefficients, weight, heard)

    def _read(self, start: int, stop: int) -> Floats:
        samples = self.recording.read(start, stop)
        return scale(np.ascontiguousarray(samples.T), -self.config.parameters.exponent)

    def _extended(self, start: int, span: int) -> Floats:
        margin = self.basis.grid.overlap_frames
        return self._read(start - margin, start + span + margin)

    def _join(self, index: int, lmbda: float) -> int:
        """The overlap of the boundary where chunk `index` begins."""
        if index in (0, self.chunk_count):
            return 0
        grid, listening = self.basis.grid, self.config.tuning.listening
        span = grid.span(self.recording.source.frames, index)
        room = min(_JOIN_UNITS * grid.unit, 1 << span.bit_length() - 1)
        extended = self._extended(index * grid.chunk_frames - room, 2 * room)
        masks = masking(extended, grid, listening)
        return fit_join(BlockCost(extended, self.basis, masks, lmbda, self.config.tuning), room)
