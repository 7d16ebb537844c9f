"""A chunk's syntax, once for writing and reading, and the coefficients that it stands for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from neaf.codec import range_coder as rc
from neaf.codec.kernel import float_kernel, kernel
from neaf.codec.local_kan import levels
from neaf.codec.local_kan.coefficients import Frame, code_points
from neaf.codec.local_kan.context import Points
from neaf.codec.local_kan.grid import (
    AMPLITUDES,
    LENGTHS,
    MAX_LEVEL,
    REACHES,
    Floats,
    Grid,
    Ints,
    Knots,
)
from neaf.codec.local_kan.levels import BLOCK, CHANNEL, HIGH, LOW, Cells
from neaf.codec.local_kan.logarithms import eighths
from neaf.codec.local_kan.settings import Settings, code_fields
from neaf.codec.local_kan.stereo import ANGLES, rotate
from neaf.codec.range_coder import Odds, Stream, code_adaptive, code_integer
from neaf.spec.errors import BitstreamError

# Given cells, a writer says which levels it wants and how much each matters.
Wishes = Callable[[Ints], tuple[Floats, Floats]]
STICKINESS = 1.2  # bits that a writer charges for correcting a level at all

# name: (bits, least, most)
_FLAT_FIELDS = {"step": (12, 0, MAX_LEVEL), "lift": (5, -16, 15)}
_SHAPED_FIELDS = {
    "step_quantum": (6, 2, 65),
    "step_bins": (5, 1, 32),
    "step_bands": (2, 1, 4),
    "noise_quantum": (6, 2, 65),
    "between_quantum": (6, 2, 65),
    "noise_bins": (5, 1, 32),
    "noise_bands": (2, 1, 4),
    "dense": (3, 1, 8),
    "lift": (5, -16, 15),
}


class Chunk:
    """Call the `code_*` methods in order. A writer passes its choices and a reader nothing."""

    knots: Knots
    bins: Ints  # (blocks, bands + 1)
    angles: Ints  # (blocks, pairs, bands)
    fields: dict[str, int]
    frame: Frame
    points: Points  # (channels, span)
    noise: Ints  # (blocks, channels, bands) in levels; 0 for none

    def __init__(self, stream: Stream, settings: Settings, grid: Grid, channels: int) -> None:
        self.stream, self.settings, self.grid, self.channels = stream, settings, grid, channels

    def code_knots(self, span: int, knots: Knots | None = None) -> None:
        unit = self.grid.unit
        at, reach = np.zeros((2, span // unit + 1), np.int64)
        if knots is not None:
            at[: len(knots.at)], reach[: len(knots.at)] = knots.at // unit, 2 * knots.reach // unit
        count = _code_knots(self.stream, rc.new_odds(4), at, reach)
        if count < 0:
            raise BitstreamError("the bitstream is damaged: a chunk's knots are impossible")
        self.knots = Knots(at[:count] * unit, reach[:count] * unit // 2)
        self.bins = self.grid.band_bins(self.knots.lengths)

    def code_angles(self, angles: Ints | None = None) -> None:
        self.angles = self._zeros(self.channels // 2) if angles is None else angles
        _code_angles(self.stream, rc.new_odds(2), self.angles)

    def code_fields(self, fields: dict[str, int] | None = None) -> None:
        ranges = _SHAPED_FIELDS if self.settings.shaped else _FLAT_FIELDS
        self.fields = code_fields(self.stream, ranges, fields or dict.fromkeys(ranges, 0))

    def code_steps(self, tops: Ints | None = None, wishes: Wishes | None = None) -> None:
        tops, steps = self._code_tops(tops), self._zeros(self.channels)
        if self.settings.shaped:
            fields = self.fields
            places = levels.cut_cells(self.bins, tops, fields["step_bins"], fields["step_bands"])
            kinds = np.full(len(places), levels.STEP)
            quanta = np.full(len(places), fields["step_quantum"])
            self._code_levels(Cells(places, kinds, np.zeros_like(kinds), quanta), wishes, steps)
        else:
            steps += self.fields["step"]
        self.frame = Frame(self.grid.unit, self.knots.at, self.bins, tops, steps)

    def code_points(self, points: Points | None = None) -> None:
        shape = self.channels, self.knots.at[-1]
        self.points = np.zeros(shape, np.int32) if points is None else points
        tables, moves, escapes = self.settings.tables, self.settings.moves, rc.new_odds(1)[0]
        code_points(self.stream, self.frame, tables, moves, escapes, self.points)

    def code_noise(self, tops: Ints | None = None, wishes: Wishes | None = None) -> None:
        self.noise, fields = self._zeros(self.channels), self.fields
        if not self.settings.shaped:
            return
        tops = self._code_tops(tops)
        places = levels.cut_cells(self.bins, tops, fields["noise_bins"], fields["noise_bands"])
        quanta = fields["noise_quantum"], fields["between_quantum"]
        cells = _noise_cells(self.frame, self.points, places, quanta, fields["dense"])
        self._code_levels(cells, wishes, self.noise)

    def turned(self, index: int) -> Floats:
        """(channels, span): the coefficients on the coded axes. `index` seeds the noise."""
        return _dequantise(self.frame, self.points, self.noise, self.fields["lift"], index)

    def coefficients(self, index: int) -> Floats:
        coefficients = self.turned(index)
        rotate(coefficients, self.knots.at, self.bins, self.angles, -1)
        return coefficients

    def _zeros(self, rows: int) -> Ints:
        return np.zeros((len(self.bins), rows, self.grid.bands), np.int64)

    def _code_tops(self, tops: Ints | None) -> Ints:
        tops = np.zeros((len(self.bins), self.channels), np.int64) if tops is None else tops
        _code_tops(self.stream, rc.new_odds(2), self.grid.bands, tops)
        return tops

    def _code_levels(self, cells: Cells, wishes: Wishes | None, out: Ints) -> None:
        wanted, importance = wishes(cells.places) if wishes else np.zeros((2, 0), np.float32)
        odds, self.taps = rc.new_odds(len(levels.TAPS) * levels.CONTEXTS), levels.TAPS << 8
        levels.code_levels(self.stream, cells, odds, self.taps, wanted, importance, STICKINESS, out)


def read_chunk(payload: bytes, settings: Settings, grid: Grid, channels: int, span: int) -> Chunk:
    chunk = Chunk(rc.reader(payload), settings, grid, channels)
    chunk.code_knots(span)
    chunk.code_angles()
    chunk.code_fields()
    chunk.code_steps()
    chunk.code_points()
    chunk.code_noise()
    return chunk


@kernel
def _code_knots(stream: Stream, odds: Odds, at: Ints, reach: Ints) -> int:
    """Knots in units and reaches in half units. Returns their number, or -1 if they cannot be."""
    span, count, rung = len(at) - 1, 1, 14
    while at[count - 1] < span:
        wanted = int(np.searchsorted(LENGTHS, at[count] - at[count - 1]))
        # Halvings have odds of their own, because a quick fit uses nothing else.
        octave = eighths(LENGTHS[rung]) >> 3
        octave += code_integer(stream, odds[0], (eighths(LENGTHS[wanted]) >> 3) - octave)
        if not 0 <= octave <= 8:
            return -1
        rung = int(np.searchsorted(LENGTHS, 1 << octave))
        rung += abs(code_integer(stream, odds[1], wanted - rung))
        if rung >= len(LENGTHS) or at[count - 1] + LENGTHS[rung] > span:
            return -1
        at[count] = at[count - 1] + LENGTHS[rung]
        count += 1
    for knot in range(count):
        # As a count of rungs below the widest that the blocks on both sides leave room for.
        room = 2 * (at[knot] - at[knot - 1]) - reach[knot - 1] if knot else REACHES[-1]
        if knot + 1 < count:
            room = min(room, 2 * (at[knot + 1] - at[knot]))
        widest = int(np.searchsorted(REACHES, room, side="right")) - 1
        rung = widest - abs(
            code_integer(stream, odds[2], widest - np.searchsorted(REACHES, reach[knot]))
        )
        if rung < 0:
            return -1
        reach[knot] = REACHES[rung]
    return count


@kernel
def _code_angles(stream: Stream, odds: Odds, angles: Ints) -> None:
    blocks, pairs, bands = angles.shape
    flags, half = odds[0], ANGLES // 2
    for block in range(blocks):
        for pair in range(pairs):
            own, before = angles[block, pair], angles[max(block - 1, 0), pair]
            if block and not code_adaptive(stream, flags, 0, int((own != before).any())):
                own[:] = before
                continue
            changed = 0
            for band in range(bands):
                if block:
                    changed = code_adaptive(
                        stream, flags, 1 + changed, int(own[band] != before[band])
                    )
                if block and not changed:
                    own[band] = before[band]
                else:
                    lower = own[band - 1] if band else ANGLES // 4
                    turn = code_integer(stream, odds[1], (own[band] - lower + half) % ANGLES - half)
                    own[band] = (lower + turn) % ANGLES


@kernel
def _code_tops(stream: Stream, odds: Odds, bands: int, tops: Ints) -> None:
    for block in range(len(tops)):
        for channel in range(tops.shape[1]):
            before = tops[block - 1, channel] if block else bands
            change = code_integer(stream, odds[channel & 1], tops[block, channel] - before)
            tops[block, channel] = min(max(before + change, 0), bands)


@kernel
def _noise_cells(
    frame: Frame, points: Points, places: Ints, quanta: tuple[int, int], dense: int
) -> Cells:
    """A cell with `dense` eighths or more of its points off zero gets no noise."""
    kinds, anchors, cell_quanta = np.zeros((3, len(places)), np.int64)
    for cell in range(len(places)):
        block, channel, low = places[cell, BLOCK], places[cell, CHANNEL], places[cell, LOW]
        start, length = frame.at[block], frame.at[block + 1] - frame.at[block]
        kind = levels.NOISE_ALONE
        if low < frame.tops[block, channel]:
            first, last = frame.bins[block, low], frame.bins[block, places[cell, HIGH]]
            count = np.count_nonzero(points[channel, start + first : start + last])
            sparseness = eighths(last - first + 1) - eighths(count + 1)
            anchors[cell] = max(frame.steps[block, channel, low] - 24 - sparseness, 1)
            kind = levels.UNSENT if 8 * count >= dense * (last - first) else levels.NOISE_BETWEEN
        # Shorter blocks are heard more briefly, and get coarser levels.
        quantum = quanta[int(kind != levels.NOISE_ALONE)] * (96 - eighths(length // frame.unit))
        kinds[cell], cell_quanta[cell] = kind, quantum >> 6
    return Cells(places, kinds, anchors, cell_quanta)


@float_kernel
def _dequantise(frame: Frame, points: Points, noise: Ints, lift: int, seed: int) -> Floats:
    coefficients = np.zeros(points.shape, np.float32)
    outward = np.float32(lift / 64)
    for block in range(len(noise)):
        for channel in range(len(points)):
            start = frame.at[block]
            own, out = points[channel, start:], coefficients[channel, start:]
            key = (seed * 8 + channel) * 1_048_583 + start
            for band in range(noise.shape[2]):
                step, level = (
                    AMPLITUDES[frame.steps[block, channel, band]],
                    noise[block, channel, band],
                )
                fill = AMPLITUDES[level] if level else np.float32(0)
                for n in range(frame.bins[block, band], frame.bins[block, band + 1]):
                    point = np.float32(own[np.uint64(n)])
                    mixed = ((key + n) & 0xFFFFFFFF) * 0x2C1B3C6D & 0xFFFFFFFF
                    mixed = (mixed ^ mixed >> 15) * 0x297A2D39 & 0xFFFFFFFF
                    mixed = (mixed ^ mixed >> 13) * 0x2C1B3C6D & 0x80000000
                    lifted = step * (point + (outward if point > 0 else -outward))
                    out[np.uint64(n)] = lifted if point else -fill if mixed else fill
    return coefficients
