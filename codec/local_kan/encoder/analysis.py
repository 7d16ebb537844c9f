"""From samples to coefficients: everything that is fitted before the bitrate is settled."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neaf.codec.audio.recording import Recording
from neaf.codec.local_kan.encoder.angles import fit_angles, rotate_weights
from neaf.codec.local_kan.encoder.block_switching import Judge, fit_join, fit_knots
from neaf.codec.local_kan.encoder.envelope import Envelope, envelope_of
from neaf.codec.local_kan.encoder.psychoacoustics import masking, under_windows
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.decoder import scale
from neaf.codec.local_kan.format.grid import Floats, Grid, Ints, Knots
from neaf.codec.local_kan.format.noise import carrier
from neaf.codec.local_kan.format.parameters import Settings
from neaf.codec.local_kan.format.stereo import rotate

ANGLE_CHANGE_BITS = 14.9
IMAGE_BITS = 35.1  # per second and band, for moving all the sound to the other side
# For tune=waveform, what a turn must save in each block and band. Turns that save less are chance,
# and make independent channels correlate.
CHANCE_BITS = 0.15
_JOIN_UNITS = 64  # a join's reach is judged on blocks of this length


@dataclass(frozen=True)
class Heard:
    """What `tune=listening` needs besides."""

    reference: float  # the chunk's loudness
    envelope: Envelope
    carrier: Floats


@dataclass(frozen=True)
class Analysis:
    """A chunk in the terms that it is coded in. Only the price of error is left to choose."""

    index: int
    grid: Grid
    knots: Knots
    angles: Ints
    coefficients: Floats  # (channels, span), turned by the angles
    aim: Floats  # what the points should come near: the coefficients, unless refined
    weight: Floats  # (blocks, channels, bands): the price of squared error, up to a factor
    heard: Heard | None
    hints: Ints | None = None
    lean: float = 1  # a factor on the price of error, for the choice of points alone


@dataclass(frozen=True)
class Analyser:
    recording: Recording
    settings: Settings

    @cached_property
    def basis(self) -> Basis:
        return Basis(Grid(self.recording.source.rate), self.settings.steepness)

    @property
    def chunk_count(self) -> int:
        return -(-self.recording.source.frames // self.basis.grid.chunk_frames)

    def samples(self, index: int) -> Floats:
        """(channels, span): a chunk's own frames, as they are coded."""
        start, grid = index * self.basis.grid.chunk_frames, self.basis.grid
        return self._read(start, start + grid.span(self.recording.source.frames, index))

    def analyse(self, index: int, price: float, sweeps: int, join_price: float) -> Analysis:
        """`join_price` must be the same for all chunks, so that neighbours agree on their join."""
        basis, grid, listening = self.basis, self.basis.grid, bool(self.settings.shaped)
        span = grid.span(self.recording.source.frames, index)
        spilled = self._spilled(index * grid.chunk_frames, span)
        masks = masking(spilled, grid, listening)
        joins = self._join(index, join_price), self._join(index + 1, join_price)
        knots = fit_knots(Judge(spilled, basis, masks, price, listening), span, joins, sweeps)
        signal, heard = basis.fold_joins(spilled, knots), None
        if listening:
            envelope = envelope_of(signal, grid, masks.reference)
            heard = Heard(masks.reference, envelope, carrier(basis, knots, len(signal), index))
        coefficients, bins = basis.analyse(signal, knots), grid.band_bins(knots.lengths)
        weight = under_windows(masks.weight, grid, knots.blocks)
        priced, image_bits = weight * np.float32(price), listening * IMAGE_BITS / grid.rate
        bits = ANGLE_CHANGE_BITS, image_bits, CHANCE_BITS * (not listening)
        angles = fit_angles(coefficients, knots.at, bins, priced, *bits)
        rotate(coefficients, knots.at, bins, angles, 1)
        weight = rotate_weights(weight, angles)
        return Analysis(index, grid, knots, angles, coefficients, coefficients, weight, heard)

    def _read(self, start: int, stop: int) -> Floats:
        samples = self.recording.read(start, stop)
        return scale(np.ascontiguousarray(samples.T), -self.settings.exponent)

    def _spilled(self, start: int, span: int) -> Floats:
        spill = self.basis.grid.overlap_frames
        return self._read(start - spill, start + span + spill)

    def _join(self, index: int, price: float) -> int:
        """The reach of the knot where chunk `index` begins."""
        if index in (0, self.chunk_count):
            return 0
        grid, listening = self.basis.grid, bool(self.settings.shaped)
        span = grid.span(self.recording.source.frames, index)
        room = min(_JOIN_UNITS * grid.unit, 1 << span.bit_length() - 1)
        spilled = self._spilled(index * grid.chunk_frames - room, 2 * room)
        masks = masking(spilled, grid, listening)
        return fit_join(Judge(spilled, self.basis, masks, price, listening), room)
