"""Tiny, valid bitstreams that are costly to decode: large networks whose weights are all zero."""

import numpy as np

from neaf.codec.bitstream.container import Fitted, pack
from neaf.codec.paper.encoder.initialisation import draw_cycles
from neaf.codec.paper.format import syntax
from neaf.codec.paper.format.segmentation import Segmentation
from neaf.spec.architecture import Architecture
from neaf.spec.source import Source


def costly(architecture, *, rate, hop, segments=1, channels=1, model="neff-sine", live=True):
    source, shape = Source(rate, channels, hop * segments), Architecture.parse(model, architecture)
    layout = Segmentation(source, shape, draw_cycles(shape), hop, 0, False, segments)
    rows, columns = layout.shapes.T
    widths = (), (channels,), (), (syntax.BANDS,), (rows.sum(),), (rows @ columns,), (0,)
    symbols = syntax.Symbols(*(np.zeros((segments, *width), np.int64) for width in widths))
    symbols.live[:] = live
    chunk = syntax.write(layout, symbols)
    return pack(model, source, Fitted(layout.to_bytes(), source.frames, [chunk]))
