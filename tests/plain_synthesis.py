"""From the symbols of `plain_local_kan` to audio, as docs/format.md has it: by direct sums."""

from itertools import pairwise

import numpy as np

from tests.plain_local_kan import Chunk, Model


class Knots:
    """Signals have `spill` more frames at each end than rows of coefficients."""

    def __init__(self, model, lengths, reaches):
        def rise(x, r):
            p = np.clip(0.5 + x / (2 * r), 0, 1) if r else x > 0
            return np.sin(np.pi / 2 * (p + model.steepness / 8 * (np.sin(np.pi / 2 * p) ** 2 - p)))

        self.spill, self.span, self.blocks = 128 * model.unit, sum(lengths), []
        for (t0, t1), (r0, r1) in zip(
            pairwise(np.cumsum([0, *lengths])), pairwise(reaches), strict=True
        ):
            x, k = np.arange(-r0, t1 - t0 + r1) + 0.5, np.arange(t1 - t0)[:, None] + 0.5
            window = rise(x, r0) * rise(t1 - t0 - x, r1) * np.sqrt(2 / (t1 - t0))
            frames = slice(self.spill + t0 - r0, self.spill + t1 + r1)
            self.blocks.append((slice(t0, t1), frames, window * np.cos(np.pi * k * x / (t1 - t0))))

    @staticmethod
    def even(model, length, span):
        count = span // length
        return Knots(model, [length] * count, [0] + [length // 2] * (count - 1) + [0])

    def synthesise(self, rows):
        signal = np.zeros((len(rows), self.span + 2 * self.spill))
        for places, frames, basis in self.blocks:
            signal[:, frames] += rows[:, places] @ basis
        return signal

    def analyse(self, signal):
        return np.hstack([signal[:, frames] @ basis.T for _, frames, basis in self.blocks])


def haar(size):
    rows, queue = [np.ones(size)], [(0, size)] if size > 1 else []
    for start, stop in queue:
        middle, row = (start + stop) // 2, np.zeros(size)
        row[start:middle], row[middle:stop] = 1 / (middle - start), -1 / (stop - middle)
        rows.append(row)
        queue += [half for half in ((start, middle), (middle, stop)) if half[1] - half[0] > 1]
    return np.array([row / np.linalg.norm(row) for row in rows])


def noise_signs(index, channel, span):
    x = ((4 * index + channel // 2) * 1048583 + np.arange(span // 2)) % 2**32 * 0x2C1B3C6D % 2**32
    x = (x ^ x // 2**15) * 0x297A2D39 % 2**32
    x = (x ^ x // 2**13) * 0x2C1B3C6D % 2**32
    a, b, c = (1 - 2 * (x >> bit & 1) for bit in (31, 30, 29))
    return np.stack([b * c, -a * c] if channel % 2 else [a, b], 1).ravel()


def render(chunk, index):
    m, span = chunk.m, chunk.span
    inner = Knots(m, chunk.lengths, [0, *chunk.reaches[1:-1], 0])
    signs = np.array([noise_signs(index, channel, span) for channel in range(m.channels)])
    rows = inner.analyse(Knots.even(m, 2 * m.unit, span).synthesise(signs))
    for block, (places, _, _) in enumerate(inner.blocks):
        own, widths = rows[:, places], np.diff(chunk.bins[block])
        low = 1500 * chunk.lengths[block] // m.rate
        own[:, :low] = signs[:, places][:, :low]
        for channel in range(m.channels):
            p = np.array(chunk.points[block, channel])
            step, noise = (
                np.repeat(each[block, channel], widths) for each in (chunk.steps, chunk.noise)
            )
            coded = (p + np.sign(p) * chunk.lift / 64) * 2 ** ((step - 2048) / 64)
            own[channel] = np.where(
                p, coded, own[channel] * (noise > 0) * 2 ** ((noise - 2048) / 64)
            )
        for pair in range(m.channels // 2):
            turned = own[2 * pair] + 1j * own[2 * pair + 1]
            turned *= np.exp(1j * np.pi * np.repeat(chunk.angles[block, pair], widths) / 32)
            own[2 * pair], own[2 * pair + 1] = turned.real, turned.imag
    if chunk.gains.size:
        octaves = haar(16).T @ chunk.gains @ haar(len(m.fine) - 1) * chunk.quantum / 32
        for first in range(0, m.channels - 1, 2):
            octaves[first : first + 2] = np.tensordot(haar(2).T, octaves[first : first + 2], 1)
        gains, hops = np.ones((m.channels, octaves.shape[1], 16, m.hop)), Knots.even(m, m.hop, span)
        gains[..., m.fine[0] : m.fine[-1]] = 2 ** octaves.clip(-8, 8).repeat(np.diff(m.fine), 3)
        spectra = hops.analyse(inner.synthesise(rows)) * gains.reshape(m.channels, -1)[:, :span]
        rows = inner.analyse(hops.synthesise(spectra))
    return Knots(m, chunk.lengths, chunk.reaches).synthesise(rows) * 2.0**m.exponent


def decode(rate, channels, frames, weights, payloads):
    """The symbols of all chunks in one row, and the audio as (frames, channels)."""
    model, symbols = Model(rate, channels, weights), []
    length, spill = 4096 * model.unit, 128 * model.unit
    audio = np.zeros((channels, len(payloads) * length + 2 * spill))
    for index, payload in enumerate(payloads):
        if payload:
            span = -(-min(length, frames - index * length) // model.hop) * model.hop
            chunk = Chunk(model, payload, span)
            symbols += chunk.symbols()
            audio[:, index * length :][:, : span + 2 * spill] += render(chunk, index)
    return np.array(symbols), audio[:, spill : spill + frames].T
