"""A chunk's syntax, once for writing and reading, and the sound that it stands for."""

from collections.abc import Callable, Sequence

import numpy as np

from neaf.codec.bitstream import range_coder as rc
from neaf.codec.local_kan.format import envelope_network, gains, layout, noise, scale_factors
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.coefficients import code_coefficients
from neaf.codec.local_kan.format.context import Quantised, SideInfo
from neaf.codec.local_kan.format.grid import (
    AMPLITUDES,
    MAX_SCALE_FACTOR,
    Floats,
    Grid,
    Ints,
    Partition,
    log_eighths,
)
from neaf.codec.local_kan.format.parameters import Parameters, built_in_tables, code_fields
from neaf.codec.local_kan.format.scale_factors import Cells
from neaf.codec.local_kan.format.stereo import partners, rotate
from neaf.spec.errors import BitstreamError

# Given the cells, a writer returns each one's correction.
Correct = Callable[[Cells], Ints]

# name: (bits, least, most)
_COMMON_FIELDS = {"hinted": (1, 0, 1), "offset": (5, -16, 15)}
_FLAT_FIELDS = _COMMON_FIELDS | {"step": (12, 0, MAX_SCALE_FACTOR)}
_PERCEPTUAL_FIELDS = _COMMON_FIELDS | {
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
    partition: Partition
    bins: Ints  # (blocks, bands + 1)
    angles: Ints  # (blocks, pairs, bands)
    side: SideInfo
    quantised: Quantised  # (channels, span)
    noise: Ints  # (blocks, channels, bands) in scale factors; 0 for none
    wavelets: gains.Wavelets
    corrections: Sequence[tuple[Cells, Ints]] = ()  # of the steps, and of the noise
    predicted = False  # whether the envelope network adds to the gains
    quantum = 0  # of the wavelets; 0 while there are none

    def __init__(
        self, stream: rc.Stream, parameters: Parameters, grid: Grid, channels: int
    ) -> None:
        self.stream, self.parameters, self.grid, self.channels = stream, parameters, grid, channels
        self.basis = Basis(grid, parameters.steepness)

    def code_fields(self, fields: dict[str, int] | None = None) -> None:
        ranges = _PERCEPTUAL_FIELDS if self.parameters.perceptual else _FLAT_FIELDS
        self.fields = code_fields(self.stream, ranges, fields or dict.fromkeys(ranges, 0))

    def code_partition(self, span: int, partition: Partition | None = None) -> None:
        unit = self.grid.unit
        bounds, overlap = np.zeros((2, span // unit + 1), np.int64)
        if partition is not None:
            bounds[: len(partition.bounds)], overlap[: len(partition.bounds)] = (
                partition.bounds // unit,
                2 * partition.overlap // unit,
            )
        count = layout.code_partition(
            self.stream,
            rc.new_contexts(layout.CONTEXTS),
            bounds,
            overlap,
            2 * self.grid.overlap_units,
        )
        if count < 0:
            raise BitstreamError("the bitstream is damaged: a chunk's blocks are impossible")
        self.partition = Partition(bounds[:count] * unit, overlap[:count] * unit // 2)
        self.bins = self.grid.band_bins(self.partition.lengths)

    def code_angles(self, angles: Ints | None = None) -> None:
        self.angles = self._zeros(self.channels // 2, self.grid.bands) if angles is None else angles
        layout.code_angles(self.stream, rc.new_contexts(layout.CONTEXTS), self.angles)

    def code_steps(
        self,
        bandwidths: Ints | None = None,
        hints: Ints | None = None,
        correct: Correct | None = None,
    ) -> None:
        fields, bandwidths = self.fields, self._code_bandwidths(bandwidths)
        hints = self._zeros(self.channels, 2) if hints is None else hints
        if fields["hinted"]:
            layout.code_hints(self.stream, rc.new_contexts(layout.CONTEXTS), hints)
        steps = self._zeros(self.channels, self.grid.bands)
        if self.parameters.perceptual:
            places = scale_factors.cut_cells(
                self.bins, bandwidths, fields["step_bins"], fields["step_bands"]
            )
            block, channel, low, _ = places.T
            kinds, none = np.full(len(places), scale_factors.STEP), np.zeros(len(places), np.int64)
            lengths = log_eighths(self.partition.lengths // self.grid.unit)
            quanta, heights = none + fields["step_quantum"], low - bandwidths[block, channel]
            cells = Cells(places, kinds, none, quanta, lengths, none, heights, steps.shape)
            steps = self._code_scale_factors(cells, correct)
        else:
            steps += fields["step"]
        bounds, overlap = self.partition.bounds, self.partition.overlap
        self.side = SideInfo(self.grid.unit, bounds, overlap, self.bins, bandwidths, steps, hints)

    def code_coefficients(self, quantised: Quantised | None = None) -> None:
        shape = self.channels, self.partition.bounds[-1]
        self.quantised = np.zeros(shape, np.int32) if quantised is None else quantised
        tables = self.parameters.magnitude_tables, built_in_tables("signs")
        transitions, escapes = self.parameters.transitions, rc.new_contexts(1)[0]
        code_coefficients(self.stream, self.side, tables, transitions, escapes, self.quantised)

    def noise_cells(self, bandwidths: Ints) -> Cells:
        least = self.fields["noise_bins"], self.fields["noise_bands"]
        places = scale_factors.cut_cells(self.bins, bandwidths, *least)
        return noise.describe_cells(self.side, self.quantised, places, self.fields)

    def code_noise(self, bandwidths: Ints | None = None, correct: Correct | None = None) -> None:
        self.noise = self._zeros(self.channels, self.grid.bands)
        if self.parameters.perceptual:
            cells = self.noise_cells(self._code_bandwidths(bandwidths))
            self.noise = self._code_scale_factors(cells, correct)

    def code_gains(
        self, predicted: bool = False, quantum: int = 0, wavelets: gains.Wavelets | None = None
    ) -> None:
        if self.parameters.has_new_tools:
            self.predicted = bool(rc.code_field(self.stream, 1, int(predicted)))
        if self.parameters.perceptual:
            self.quantum = rc.code_field(self.stream, gains.QUANTUM_BITS, quantum)
        if self.quantum:
            empty = gains.no_wavelets(self.grid, self.channels, self.partition.bounds[-1])
            self.wavelets = empty if wavelets is None else wavelets
            gains.code_wavelets(self.stream, rc.new_contexts(1 + gains.CONTEXTS), self.wavelets)

    def finish(self) -> bytes:
        """A writer's payload. Silence takes no bytes."""
        return rc.finish(self.stream) if self.quantised.any() or self.noise.any() else b""

    def carrier(self, index: int) -> Floats:
        if self.noise.any():
            return noise.carrier(self.basis, self.partition, self.channels, index)
        return np.zeros(self.quantised.shape, np.float32)

    def coefficients(self, carrier: Floats) -> Floats:
        """(channels, span), on the coded axes."""
        return noise.dequantise(
            self.side, self.quantised, self.fields["offset"], self.noise, carrier
        )

    def coded_energy(self) -> Floats:
        return noise.coded_energy(self.side, self.quantised, self.fields["offset"])

    def noise_share(self) -> Floats:
        """How much of each gain cell's energy is noise, over both channels of a pair."""
        coded, zeros = self.coded_energy()
        filled = zeros * AMPLITUDES[self.noise] ** 2 * (self.noise > 0)
        filled, whole = (
            each + each[:, partners(self.channels)] for each in (filled, filled + coded)
        )
        return gains.on_cells(filled / (whole + np.float32(1e-30)), self.partition, self.grid)

    def synthesise(self, coefficients: Floats) -> Floats:
        """In place: the sound before its gains, with the joins still folded."""
        rotate(coefficients, self.partition.bounds, self.bins, self.angles, -1)
        return self.basis.synthesise(coefficients, self.partition)

    def signal(self, carrier: Floats) -> Floats:
        """The chunk's sound, with the joins still folded."""
        signal, parts = self.synthesise(self.coefficients(carrier)), []
        if self.predicted:
            share, weights = self.noise_share(), self.parameters.weights("envelope")
            inputs = envelope_network.features(
                envelope_network.cell_power(signal, self.grid), share
            )
            parts.append(envelope_network.predict(inputs, share, weights))
        if self.quantum:
            parts.append(gains.octaves_of(self.wavelets, self.quantum))
        return gains.apply(signal, sum(parts[1:], parts[0]), self.basis) if parts else signal

    def _zeros(self, *shape: int) -> Ints:
        return np.zeros((len(self.bins), *shape), np.int64)

    def _code_bandwidths(self, bandwidths: Ints | None) -> Ints:
        bandwidths = self._zeros(self.channels) if bandwidths is None else bandwidths
        layout.code_bandwidths(
            self.stream, rc.new_contexts(layout.CONTEXTS), self.grid.bands, bandwidths
        )
        return bandwidths

    def _code_scale_factors(self, cells: Cells, correct: Correct | None) -> Ints:
        corrections = correct(cells) if correct else np.zeros(len(cells.kinds), np.int64)
        contexts = rc.new_contexts(len(scale_factors.TAPS) * scale_factors.CONTEXTS)
        tables, by_network = built_in_tables("scale factors"), self.parameters.has_new_tools
        self.corrections = [*self.corrections, (cells, corrections)]
        return scale_factors.code_corrections(
            self.stream, contexts, tables, by_network, cells, corrections
        )


Observer = Callable[[str, Chunk], None]  # is told the name of each part that has been read


def read_chunk(
    payload: bytes,
    parameters: Parameters,
    grid: Grid,
    channels: int,
    span: int,
    after: Observer | None = None,
) -> Chunk:
    chunk = Chunk(rc.reader(payload), parameters, grid, channels)
    parts: dict[str, Callable[[], None]] = {
        "fields": chunk.code_fields,
        "blocks": lambda: chunk.code_partition(span),
        "angles": chunk.code_angles,
        "steps": chunk.code_steps,
        "coefficients": chunk.code_coefficients,
        "noise": chunk.code_noise,
        "gains": chunk.code_gains,
    }
    for part, read in parts.items():
        read()
        if after:
            after(part, chunk)
    return chunk
