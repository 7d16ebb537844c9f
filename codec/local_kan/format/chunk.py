"""A chunk's syntax, once for writing and reading, and the sound that it stands for."""

from collections.abc import Callable

import numpy as np

from neaf.codec.bitstream import range_coder as rc
from neaf.codec.local_kan.format import gains, layout, noise
from neaf.codec.local_kan.format import scale_factors as levels
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.coefficients import Examples, code_points
from neaf.codec.local_kan.format.context import Frame, Points
from neaf.codec.local_kan.format.grid import MAX_LEVEL, Floats, Grid, Ints, Knots
from neaf.codec.local_kan.format.parameters import Settings, code_fields
from neaf.codec.local_kan.format.scale_factors import Cells
from neaf.codec.local_kan.format.stereo import rotate
from neaf.spec.errors import BitstreamError

# Given cells, a writer says which levels it wants and how much each matters.
Wishes = Callable[[Ints], tuple[Floats, Floats]]

# name: (bits, least, most)
_COMMON_FIELDS = {"hinted": (1, 0, 1), "lift": (5, -16, 15)}
_FLAT_FIELDS = _COMMON_FIELDS | {"step": (12, 0, MAX_LEVEL)}
_SHAPED_FIELDS = _COMMON_FIELDS | {
    "step_quantum": (6, 8, 71),
    "step_bins": (4, 1, 16),
    "step_bands": (2, 1, 4),
    "noise_quantum": (6, 8, 71),
    "between_quantum": (6, 8, 71),
    "noise_bins": (4, 1, 16),
    "noise_bands": (2, 1, 4),
    "dense": (4, 1, 16),
}


class Chunk:
    """Call the `code_*` methods in order. A writer passes its choices and a reader nothing."""

    fields: dict[str, int]
    knots: Knots
    bins: Ints  # (blocks, bands + 1)
    angles: Ints  # (blocks, pairs, bands)
    frame: Frame
    points: Points  # (channels, span)
    noise: Ints  # (blocks, channels, bands) in levels; 0 for none
    wavelets: gains.Wavelets
    quantum = 0  # of the wavelets; 0 while there are none

    def __init__(self, stream: rc.Stream, settings: Settings, grid: Grid, channels: int) -> None:
        self.stream, self.settings, self.grid, self.channels = stream, settings, grid, channels
        self.basis = Basis(grid, settings.steepness)

    def code_fields(self, fields: dict[str, int] | None = None) -> None:
        ranges = _SHAPED_FIELDS if self.settings.shaped else _FLAT_FIELDS
        self.fields = code_fields(self.stream, ranges, fields or dict.fromkeys(ranges, 0))

    def code_knots(self, span: int, knots: Knots | None = None) -> None:
        unit = self.grid.unit
        at, reach = np.zeros((2, span // unit + 1), np.int64)
        if knots is not None:
            at[: len(knots.at)], reach[: len(knots.at)] = knots.at // unit, 2 * knots.reach // unit
        count = layout.code_knots(self.stream, rc.new_odds(layout.CONTEXTS), at, reach)
        if count < 0:
            raise BitstreamError("the bitstream is damaged: a chunk's knots are impossible")
        self.knots = Knots(at[:count] * unit, reach[:count] * unit // 2)
        self.bins = self.grid.band_bins(self.knots.lengths)

    def code_angles(self, angles: Ints | None = None) -> None:
        self.angles = self._zeros(self.channels // 2, self.grid.bands) if angles is None else angles
        layout.code_angles(self.stream, rc.new_odds(layout.CONTEXTS), self.angles)

    def code_steps(
        self, tops: Ints | None = None, hints: Ints | None = None, wishes: Wishes | None = None
    ) -> None:
        fields, tops = self.fields, self._code_tops(tops)
        hints = self._zeros(self.channels, 2) if hints is None else hints
        if fields["hinted"]:
            layout.code_hints(self.stream, rc.new_odds(layout.CONTEXTS), hints)
        steps = self._zeros(self.channels, self.grid.bands)
        if self.settings.shaped:
            places = levels.cut_cells(self.bins, tops, fields["step_bins"], fields["step_bands"])
            kinds = np.full(len(places), levels.STEP)
            quanta = np.full(len(places), fields["step_quantum"])
            self._code_levels(Cells(places, kinds, np.zeros_like(kinds), quanta), wishes, steps)
        else:
            steps += fields["step"]
        at, reach = self.knots.at, self.knots.reach
        self.frame = Frame(self.grid.unit, at, reach, self.bins, tops, steps, hints)

    def code_points(
        self, points: Points | None = None, examples: tuple[Examples, Examples] | None = None
    ) -> None:
        shape = self.channels, self.knots.at[-1]
        self.points = np.zeros(shape, np.int32) if points is None else points
        tables, moves, escapes = self.settings.tables, self.settings.moves, rc.new_odds(1)[0]
        examples = examples or (Examples.room(), Examples.room())
        code_points(self.stream, self.frame, tables, moves, escapes, self.points, examples)

    def code_noise(self, tops: Ints | None = None, wishes: Wishes | None = None) -> None:
        self.noise, fields = self._zeros(self.channels, self.grid.bands), self.fields
        if self.settings.shaped:
            tops = self._code_tops(tops)
            places = levels.cut_cells(self.bins, tops, fields["noise_bins"], fields["noise_bands"])
            quanta = fields["noise_quantum"], fields["between_quantum"]
            cells = noise.describe_cells(self.frame, self.points, places, quanta, fields["dense"])
            self._code_levels(cells, wishes, self.noise)

    def code_gains(self, quantum: int = 0, wavelets: gains.Wavelets | None = None) -> None:
        if self.settings.shaped:
            self.quantum = rc.code_bits(self.stream, gains.QUANTUM_BITS, quantum)
        if self.quantum:
            empty = gains.no_wavelets(self.grid, self.channels, self.knots.at[-1])
            self.wavelets = empty if wavelets is None else wavelets
            gains.code_wavelets(self.stream, rc.new_odds(1 + gains.CONTEXTS), self.wavelets)

    def carrier(self, index: int) -> Floats:
        if self.noise.any():
            return noise.carrier(self.basis, self.knots, self.channels, index)
        return np.zeros(self.points.shape, np.float32)

    def coefficients(self, carrier: Floats) -> Floats:
        """(channels, span), on the coded axes."""
        return noise.dequantise(self.frame, self.points, self.fields["lift"], self.noise, carrier)

    def signal(self, carrier: Floats) -> Floats:
        """The sound of the parts coded so far, with the joins still folded."""
        coefficients = self.coefficients(carrier)
        rotate(coefficients, self.knots.at, self.bins, self.angles, -1)
        signal = self.basis.synthesise(coefficients, self.knots)
        if self.quantum:
            return gains.apply(signal, gains.octaves_of(self.wavelets, self.quantum), self.basis)
        return signal

    def _zeros(self, *shape: int) -> Ints:
        return np.zeros((len(self.bins), *shape), np.int64)

    def _code_tops(self, tops: Ints | None) -> Ints:
        tops = self._zeros(self.channels) if tops is None else tops
        layout.code_tops(self.stream, rc.new_odds(layout.CONTEXTS), self.grid.bands, tops)
        return tops

    def _code_levels(self, cells: Cells, wishes: Wishes | None, out: Ints) -> None:
        wanted, importance = wishes(cells.places) if wishes else np.zeros((2, 0), np.float32)
        odds, taps = rc.new_odds(len(levels.TAPS) * levels.CONTEXTS), levels.TAPS << 8
        levels.code_levels(self.stream, cells, odds, taps, wanted, importance, out)


Observer = Callable[[str, Chunk], None]  # is told the name of each part that has been read


def read_chunk(
    payload: bytes,
    settings: Settings,
    grid: Grid,
    channels: int,
    span: int,
    after: Observer | None = None,
) -> Chunk:
    chunk = Chunk(rc.reader(payload), settings, grid, channels)
    parts: dict[str, Callable[[], None]] = {
        "fields": chunk.code_fields,
        "knots": lambda: chunk.code_knots(span),
        "angles": chunk.code_angles,
        "steps": chunk.code_steps,
        "points": chunk.code_points,
        "noise": chunk.code_noise,
        "gains": chunk.code_gains,
    }
    for part, read in parts.items():
        read()
        if after:
            after(part, chunk)
    return chunk
