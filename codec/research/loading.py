"""From a bitstream to a torch module."""

from collections.abc import Iterator

import numpy as np
import torch

from neaf.codec.bitstream.container import Bitstream, Container
from neaf.codec.local_kan.format import decoder as local_kan
from neaf.codec.paper.format import syntax
from neaf.codec.paper.format.segmentation import Segmentation
from neaf.codec.research.pieces import Block, Piece, PiecewiseField, Segment
from neaf.codec.runtime.device import torch_defaults
from neaf.spec.errors import LimitError
from neaf.spec.limits import MAX_ARRAY_SAMPLES

_MOST_PIECES = 1 << 17  # each is a few Python objects
_LEAST_WEIGHTS = MAX_ARRAY_SAMPLES // _MOST_PIECES  # that a piece counts as


@torch_defaults()
def load_module(data: Bitstream) -> PiecewiseField:
    """A bitstream's network, on the CPU: seconds (n,) in, amplitudes (n, channels) out."""
    container = Container(data)
    header = container.header
    container.check(range(header.chunk_count))
    pieces, weights = [], 0
    for piece in (_blocks if header.model == "local-kan" else _segments)(container):
        pieces.append(piece)
        weights += max(sum(weight.numel() for weight in piece.parameters()), _LEAST_WEIGHTS)
        if weights > MAX_ARRAY_SAMPLES:
            raise LimitError(
                f"the network is past the limit of {MAX_ARRAY_SAMPLES:,} weights or"
                f" {_MOST_PIECES:,} pieces for a module; encode a shorter part of the recording"
            )
    return PiecewiseField(header.source, pieces)


def _segments(container: Container) -> Iterator[Piece]:
    layout = Segmentation.read(container.header, container.weights)
    for chunk in range(layout.chunk_count):
        symbols = syntax.read(layout, chunk, container.payload(chunk))
        for row in np.flatnonzero(symbols.live.any(1)).tolist():
            own = symbols.select(slice(row, row + 1))
            network, gains = own.network(layout, exact=True), torch.tensor(own.amplitudes()[0])
            yield Segment(layout, chunk * layout.chunk_segments + row, network, gains)


def _blocks(container: Container) -> Iterator[Piece]:
    """`local-kan`'s other networks have done their work by now: they made these coefficients."""
    decoder = local_kan.open_weights(container.header, container.weights)
    for index in range(container.header.chunk_count):
        if payload := container.payload(index):
            chunk = decoder.read(index, payload)
            coefficients = chunk.basis.analyse(chunk.signal(chunk.carrier(index)), chunk.partition)
            local_kan.scale(coefficients, chunk.parameters.octaves)
            origin, steepness = chunk.grid.start(index), chunk.basis.steepness
            for start, stop, left, right in np.transpose(chunk.partition.blocks).tolist():
                own = torch.tensor(coefficients[:, start:stop])
                yield Block(own, origin + start, (left, right), steepness)
