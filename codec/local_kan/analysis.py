"""From samples to coefficients: everything that is fitted before the bitrate is settled."""

from dataclasses import dataclass

import numpy as np

from neaf.codec.local_kan.basis import Basis
from neaf.codec.local_kan.field import scale
from neaf.codec.local_kan.grid import Floats, Grid, Knots
from neaf.codec.local_kan.hearing import masking, under_windows
from neaf.codec.local_kan.knots import Judge, fit_join, fit_knots
from neaf.codec.local_kan.quantise import Analysis
from neaf.codec.local_kan.settings import Settings
from neaf.codec.local_kan.stereo import fit_angles, rotate, rotate_weights
from neaf.codec.recording import Recording

ANGLE_CHANGE_BITS = 12.0
IMAGE_BITS = 200.0  # per second and band, for moving all the sound to the other side
_JOIN_UNITS = 64  # a join's reach is judged on blocks of this length
_SURVEY_UNITS = 32
# A survey counts coefficients by their weighted energy, in half octaves from this one up.
SURVEY_ENERGIES = 2.0 ** (np.arange(-160, 80) / 2)


@dataclass(frozen=True)
class Analyser:
    recording: Recording
    settings: Settings

    @property
    def grid(self) -> Grid:
        return Grid(self.recording.source.rate)

    @property
    def chunk_count(self) -> int:
        return -(-self.recording.source.frames // self.grid.chunk_frames)

    def survey(self, index: int) -> Floats:
        """A quick count of the chunk's coefficients by SURVEY_ENERGIES, with evenly spaced knots."""
        grid, length = self.grid, _SURVEY_UNITS * self.grid.unit
        span = -(-grid.span(self.recording.source.frames, index) // length) * length
        signal = self._signal(index * grid.chunk_frames, span)
        at = np.arange(0, span + 1, length)
        weight = masking(signal, grid, bool(self.settings.shaped)).weight
        found = self._transform(
            index, signal, Knots(at, np.full_like(at, length // 2)), weight, None
        )
        widths = np.diff(grid.band_bins(np.array([length]))[0])
        weights = np.repeat(found.weight, widths, axis=2).transpose(1, 0, 2).ravel()
        energies = weights * found.coefficients.ravel() ** 2
        half_octaves = (energies.view(np.int32) >> 22) - 2 * 127 + 160
        counts = np.bincount(
            half_octaves.clip(0, len(SURVEY_ENERGIES) - 1), minlength=len(SURVEY_ENERGIES)
        )
        counts[0] = 0
        return counts.astype(np.float32)

    def analyse(self, index: int, price: float, sweeps: int, join_price: float) -> Analysis:
        """`join_price` must be the same for all chunks, so that neighbours agree on their join."""
        span = self.grid.span(self.recording.source.frames, index)
        signal = self._signal(index * self.grid.chunk_frames, span)
        heard = masking(signal, self.grid, bool(self.settings.shaped))
        judge = Judge(signal, self._basis, heard, price, bool(self.settings.shaped))
        joins = self._join(index, join_price), self._join(index + 1, join_price)
        knots = fit_knots(judge, span, joins, sweeps)
        return self._transform(index, signal, knots, heard.weight, price)

    @property
    def _basis(self) -> Basis:
        return Basis(self.grid, self.settings.steepness)

    def _signal(self, start: int, span: int) -> Floats:
        spill = self.grid.spill_frames
        samples = self.recording.read(start - spill, start + span + spill)
        return scale(np.ascontiguousarray(samples.T), -self.settings.exponent)

    def _join(self, index: int, price: float) -> int:
        """The reach of the knot where chunk `index` begins."""
        if index in (0, self.chunk_count):
            return 0
        grid, listening = self.grid, bool(self.settings.shaped)
        span = grid.span(self.recording.source.frames, index)
        room = min(_JOIN_UNITS * grid.unit, 1 << span.bit_length() - 1)
        signal = self._signal(index * grid.chunk_frames - room, 2 * room)
        heard = masking(signal, grid, listening)
        return fit_join(Judge(signal, self._basis, heard, price, listening), room)

    def _transform(
        self, index: int, signal: Floats, knots: Knots, weight: Floats, price: float | None
    ) -> Analysis:
        """With no price to judge angles by, pairs become mid and side."""
        grid, at, reach = self.grid, knots.at, knots.reach
        coefficients, bins = self._basis.analyse(signal, knots), grid.band_bins(knots.lengths)
        weight = under_windows(weight, grid, at[:-1], at[1:], reach[:-1], reach[1:])
        if price is None:
            angles = np.full((len(bins), len(signal) // 2, grid.bands), 8)
        else:
            image_bits = self.settings.shaped * IMAGE_BITS / grid.rate
            priced = weight * np.float32(price)
            angles = fit_angles(coefficients, at, bins, priced, ANGLE_CHANGE_BITS, image_bits)
        rotate(coefficients, at, bins, angles, 1)
        return Analysis(index, grid, knots, angles, coefficients, rotate_weights(weight, angles))
