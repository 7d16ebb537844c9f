"""A decoder for `local-kan`, written from docs/format.md. It shares no code with the codec."""

import math
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from tests.plain_coder import Reader, new_context

BUILT_IN = Path(__file__).parents[1] / "codec" / "local_kan" / "format" / "weights-1.bin"
LENGTHS = [
    n for n in range(1, 257) if all(n % p for p in range(11, n + 1) if math.gcd(p, 210) == 1)
]
REACHES = [0, 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 192, 256]
CHECKS = [
    (0o5, 2),
    (0o13, 4),
    (0o23, 4),
    (0o45, 0o10),
    (0o103, 0o24),
    (0o235, 0o126),
    (0o515, 0o362),
]
TAPS = [
    [143, 25, 31, 52, 35, 0, 0, 0, 53, 0, 0, -13],
    [89, 22, 16, 33, 8, 119, 64, 0, 30, -49, 0, -17],
    [96, 79, 47, 94, 31, 0, 0, 0, 83, 0, 0, -35],
    [64, 51, 30, 78, 29, 41, 45, 0, 71, -1, 0, -58],
    [64, 47, 9, 37, 21, 0, 0, 73, 26, 0, 70, -81],
    [49, 33, 6, 42, 14, 47, 19, 48, 29, 5, 67, -68],
]


def clip(v, a, b):
    return min(max(v, a), b)


def lg(v):
    e = v.bit_length() - 1
    return 8 * e + 8 * v // 2**e - 8


def at(row, n):
    return row[n] if 0 <= n < len(row) else 0


def sign(v):
    return (v > 0) - (v < 0)


def contexts(count):
    return [new_context() for _ in range(count)]


def network(weights):
    w, b, v, d = np.split(weights, [1248, 1256, 1512])

    def edges(w, angles):  # (input, angle, output)
        k = np.arange(1, w.shape[1] + 1)[:, None, None]
        waves = np.round(4096 * np.cos(2 * np.pi * (k * angles - [[0], [64]]) / 256)).astype(int)
        return (2048 + np.einsum("okci,kca->iao", w, waves)) // 4096

    first, second = (
        edges(w.reshape(8, 3, 2, 26), 2 * np.arange(64)),
        edges(v.reshape(8, 2, 2, 8), np.arange(256)),
    )
    second[0] += d

    def run(inputs):
        hidden = (b + first[range(26), [clip(each, 0, 63) for each in inputs]].sum(0)) % 2048 // 8
        return second[range(8), hidden].clip(-2047, 2047).sum(0).tolist()

    return run


class Model:
    def __init__(self, rate, channels, weights):
        self.rate, self.channels = rate, channels
        self.unit = next(u for u in (4, 8, 16, 32, 64, 128, 256) if u >= rate / 750 or u == 256)
        self.hop = hop = 4 * self.unit
        self.edges = [0]
        while 2 * ((e := self.edges[-1]) + 3 * (w := 40 + e // 10) // 2) < rate:
            self.edges.append(e + w)
        self.edges.append((rate + 1) // 2)
        self.fine = [min(3000 * hop // rate, hop - 1)]
        while (e := self.fine[-1]) < min(38000 * hop // rate, hop):
            self.fine.append(min(e + max((e + 11) // 22, 1), hop))
        r, context = Reader(weights), new_context()
        self.exponent = r.bits(9) - 150
        self.shaped, self.steepness, self.trellis, grain = (r.bits(n) for n in (1, 4, 3, 8))
        changes = np.array([r.integer(context) if grain else 0 for _ in range(1520)])
        built_in = np.fromfile(BUILT_IN, "<i2").reshape(3, 1520).astype(int)
        self.magnitudes = network((built_in[self.shaped] + grain * changes).clip(-32767, 32767))
        self.signs = network(built_in[2])


class Chunk:
    def __init__(self, model, payload, span):
        self.m, self.r, self.span = model, Reader(payload), span
        self.bands, bits = len(model.edges) - 1, self.r.bits
        hinted, self.lift = bits(1), bits(5) - 16
        if model.shaped:
            step_quantum, step_cell = 8 + bits(6), (1 + bits(4), 1 + bits(2))
            self.quanta, noise_cell = (8 + bits(6), 8 + bits(6)), (1 + bits(4), 1 + bits(2))
            self.dense = 1 + bits(4)
        else:
            step = bits(12)
        self.read_knots()
        self.rows = list(product(range(len(self.lengths)), range(model.channels)))
        self.read_angles()
        self.tops, self.hints, (echo, lag) = (
            self.read_tops(),
            dict.fromkeys(self.rows, (0, 0)),
            contexts(2),
        )
        for row in self.rows if hinted else ():
            self.hints[row] = abs(self.r.integer(echo)), min(abs(self.r.integer(lag)), 255)
        self.noise, self.gains = {row: [0] * self.bands for row in self.rows}, np.zeros(0, int)
        if model.shaped:
            self.steps = self.read_levels(self.tops, *step_cell, lambda *_: (0, 0, step_quantum))
        else:
            self.steps = {row: [step] * self.bands for row in self.rows}
        self.read_points()
        if model.shaped:
            self.noise = self.read_levels(self.read_tops(), *noise_cell, self.describe_noise)
            self.read_gains()

    def read_knots(self):
        m, c, octave, units, reaches = self.m, contexts(3), 4, [], []
        while sum(units) * m.unit < self.span:
            octave += self.r.integer(c[0])
            units.append(LENGTHS[LENGTHS.index(2**octave) + abs(self.r.integer(c[1]))])
        for knot in range(len(units) + 1):
            after = 2 * units[knot] if knot < len(units) else 256
            room = min(256, after, 2 * units[knot - 1] - reaches[-1] if knot else 256)
            reaches.append(
                [each for each in REACHES if each <= room][-1 - abs(self.r.integer(c[2]))]
            )
        self.lengths, self.reaches = [n * m.unit for n in units], [n * m.unit // 2 for n in reaches]
        self.bins = [
            [min((4 * n * e + m.rate) // (2 * m.rate), n) for e in m.edges] for n in self.lengths
        ]

    def read_angles(self):
        (slots, context), self.angles = contexts(2), {}
        for block, pair in product(range(len(self.lengths)), range(self.m.channels // 2)):
            row, any_new, new = [], block and self.r.adaptive(slots[0]), block == 0
            for band in range(self.bands):
                new = self.r.adaptive(slots[1 + new]) if any_new else new
                if new:
                    row.append(((row[-1] if band else 8) + self.r.integer(context)) % 32)
                else:
                    row.append(self.angles[block - 1, pair][band])
            self.angles[block, pair] = row

    def read_tops(self):
        c, tops = contexts(2), {}
        for block, channel in self.rows:
            before = tops.get((block - 1, channel), self.bands)
            tops[block, channel] = clip(before + self.r.integer(c[channel % 2]), 0, self.bands)
        return tops

    def describe_noise(self, row, low, high):
        bins, kind, anchor = self.bins[row[0]], 1, 0
        if low < self.tops[row]:
            w, c = bins[high] - bins[low], sum(map(bool, self.points[row][bins[low] : bins[high]]))
            kind = 3 if 16 * c >= self.dense * w else 2
            anchor = max(self.steps[row][low] - 24 - lg(w + 1) + lg(c + 1), 1)
        return (
            kind,
            anchor,
            self.quanta[kind != 1] * (96 - lg(self.lengths[row[0]] // self.m.unit)) // 64,
        )

    def read_levels(self, tops, least_bins, least_bands, describe):
        c, filters, known = contexts(15), [[256 * tap for tap in taps] for taps in TAPS], set()
        kept = [[[0] * self.bands for _ in range(5)] for _ in range(self.m.channels + 1)]
        levels = {row: [0] * self.bands for row in self.rows}
        for row in self.rows:
            bins, top, channel, cuts = self.bins[row[0]], tops[row], row[1], [0]
            for high in range(1, top + 1):
                if high == top or (
                    bins[high] - bins[cuts[-1]] >= least_bins and high - cuts[-1] >= least_bands
                ):
                    cuts.append(high)
            latest, slows, changes, anchors, efforts = kept[channel]
            partner, k = channel - 1 if channel % 2 else -1, channel in known
            lower = latest[0] if k else 1500
            change = drift = lower_slow = other_change = effort = 0
            for low, high in pairwise(cuts):
                kind, anchor, quantum = describe(row, low, high)
                own, other = (
                    [sum(r[low:high]) // (high - low) for r in kept[i]] for i in (channel, partner)
                )
                base = own[0] if k else lower
                slow = (own[1] - base) * k
                f = [
                    change,
                    drift,
                    lower - base,
                    slow,
                    (latest[min(high, self.bands - 1)] - base) * k,
                ]
                f += [
                    other[2],
                    (other[0] - base) * (partner in known),
                    (anchor - base) * (anchor > 0),
                ]
                f += [
                    -lower_slow,
                    other_change,
                    (anchor - anchors[low]) * (min(anchor, anchors[low]) > 0),
                    32,
                ]
                if kind == 3:
                    level, effort = anchor, 0
                else:
                    taps = filters[2 * kind + channel % 2]
                    expected = (
                        base + (sum(t * x for t, x in zip(taps, f, strict=True)) + 32768) // 65536
                    )
                    unrest = min((effort + efforts[low] + kept[partner][4][low] + 3) // 8, 4)
                    correction = self.r.integer(c[5 * kind + unrest])
                    level = clip(expected + correction * quantum, 1, 2688)
                    effort = (effort + 12 * min(abs(correction), 4)) // 2
                    pull = (level - expected) * 2**20 // (20000 + sum(x * x for x in f))
                    for i, x in enumerate(f):
                        taps[i] = clip(taps[i] + (pull * x + 512) // 1024, -(2**17), 2**17)
                change = (level - base) * k
                drift = (drift + f[0]) // 2 if low else change
                lower, lower_slow, other_change = level, slow, f[5]
                for b in range(low, self.bands if high == top else high):
                    moved = clip(level if b < high or not k else latest[b] + drift, 1, 2688)
                    slows[b] = (3 * slows[b] + moved + 2) // 4 if k else moved
                    efforts[b] = (efforts[b] + effort) // 2
                    latest[b], changes[b], anchors[b] = moved, change, anchor
                    if kind == 0 or (b < high and kind != 3):
                        levels[row][b] = moved
            known |= {channel} if top else set()
        return levels

    def decide(self, logit):
        s = clip(logit // 8 + 256, 0, 511)
        return self.r.flag(clip(round(65536 / (1 + 2 ** ((s - 255.5) / 16))), 1, 65535))

    def band_inputs(self, block, channel):
        """For each bin below the top."""
        before, length, top = max(block - 1, 0), self.lengths[block], self.tops[block, channel]
        s, s_before = self.steps[block, channel], self.steps[before, channel]
        size, size_before = (lg(self.lengths[b] // self.m.unit) for b in (block, before))
        echo, lag = self.hints[block, channel]
        for band in range(top):
            others = s_before[band], s[max(band - 1, 0)], s[min(band + 2, self.bands - 1)]
            inputs = [3 * band // 2, size, 32 + size - size_before if block else 0]
            inputs += [32 + (s[band] - other) // 8 for other in others] + [8 * (top - 1 - band)]
            inputs += [21 * ((band >= self.tops[before, channel]) + 2 * (channel % 2))]
            inputs += [64 * reach // length for reach in self.reaches[block : block + 2]]
            inputs += [21 * ((echo > 0) + 2 * (lag > 0))]
            yield from [inputs] * (self.bins[block][band + 1] - self.bins[block][band])

    def sizes(self, block, channel):
        return [64 * min(abs(p), 2**22 - 1) for p in self.points.get((block, channel), [])]

    def read_points(self):
        self.points, self.escapes = {}, new_context()
        averages, claims = [[]] * self.m.channels, [0] * self.m.channels
        for block, channel in self.rows:
            length, shared = self.lengths[block], list(self.band_inputs(block, channel))
            average = stretched(averages[channel], length)
            self.read_magnitudes(block, channel, shared, average)
            self.read_signs(block, channel, shared)
            if 3 * length <= claims[channel]:
                claims[channel] -= length
                continue
            new = self.sizes(block, channel)
            new = [(3 * at(average, n) + s) // 4 if block else s for n, s in enumerate(new)]
            claims[channel], averages[channel] = (
                length,
                [s * (n < len(shared)) for n, s in enumerate(new)],
            )

    def read_magnitudes(self, block, channel, shared, a):
        def g(v):
            return lg(v + 4)

        def sides(row, n):
            return at(row, n - 1) + at(row, n + 1)

        (echo, lag), length = self.hints[block, channel], self.lengths[block]
        p, e = (stretched(self.sizes(b, channel), length) for b in (block - 1, block - 2 - echo))
        o, k, points = self.sizes(block, channel - 1), [], [0] * length
        last = second = near = far = p_far = at(p, 0)
        o_far, e_far, state = at(o, 0), at(e, 0), 0
        for n, band_inputs in enumerate(shared):
            base = g(
                (4 * last + 2 * second + 3 * near + 2 * at(p, n) + sides(p, n) + 3 * at(a, n)) // 16
            )
            shift, z = max(base // 8 - 8, 0), 32 - base
            y, ahead = z + g(far) - g(e_far), (at(a, n + 1) + at(a, n + 2)) // 2
            inputs = [base - 8 * shift - 16]
            inputs += [
                z + g(v)
                for v in (last, second, near, far, at(p, n), sides(p, n) // 2, at(a, n), ahead)
            ]
            inputs += [32 + g(far) - g(p_far), 32 + g((2 * at(o, n) + sides(o, n)) // 4) - g(o_far)]
            inputs += [32 + (g(o_far) - base) // 2, y + g(at(e, n)), y + g(sides(e, n) // 2)]
            inputs += [z + g((2 * k[n - lag] + sides(k, n - lag)) // 4) if 0 < lag <= n else 32]
            u, coarse = self.m.magnitudes(inputs + band_inputs)[4 * (state % 2) :], 0
            logits = [
                u[d] if d < 2 else u[2] + (u[3] - u[2]) * min(d - 2, 8) // 8 for d in range(12)
            ]
            while coarse < 12 and self.decide(logits[coarse]):
                coarse += 1
            if coarse == 12:
                coarse += abs(self.r.integer(self.escapes))
            index = min(coarse * 2**shift + self.r.bits(shift), 2**28)
            points[n] = max(2 * index - state % 2, 0)
            s, (h0, h1) = 64 * min(points[n], 2**22 - 1), CHECKS[self.m.trellis]
            k.append((s + (k[n - lag] if 0 < lag <= n else s)) // 2)
            near, second, last = (2 * second + 6 * near) // 8, last, s
            far, p_far = (s + 15 * far) // 16, (at(p, n) + 15 * p_far) // 16
            o_far, e_far = (at(o, n) + 15 * o_far) // 16, (at(e, n) + 15 * e_far) // 16
            state = (state ^ state % 2 * h0 ^ index % 2 * h1) // 2
        self.points[block, channel] = points

    def read_signs(self, block, channel, shared):
        def h(p):
            return lg(2 * abs(p) + 1)

        own, agreements = self.points[block, channel], [0, 0, 0]
        q, other = (
            self.points.get((block - 1, channel), []),
            self.points.get((block, channel - 1), []),
        )
        for n in (n for n in range(len(shared)) if own[n]):
            place, z = 32 * (2 * n + 1) * len(q) // len(own) - 32, 32 - h(own[n])
            witnesses = [at(own, n - back) for back in (1, 2, 3)]
            witnesses += [
                at(q, i) * (1 - i % 2 * 2) for i in range(place // 64 - 1, place // 64 + 3)
            ]
            witnesses += [at(other, n)]
            inputs = [z + h(each) for each in witnesses] + [h(own[n])]
            inputs += [z + h(at(own, n + 1)), z + h(at(own, n + 2)), place % 64]
            outputs = self.m.signs(inputs + [32 + each // 16 for each in agreements] + shared[n])
            if not self.decide(sum(o * sign(w) for o, w in zip(outputs, witnesses, strict=True))):
                own[n] = -own[n]
            for i, witness in enumerate((0, 1, 7)):
                agreements[i] += (
                    512 * sign(own[n]) * sign(witnesses[witness]) - agreements[i]
                ) // 16

    def read_gains(self):
        self.quantum = self.r.bits(8)
        if not self.quantum:
            return
        tiles, bands = -(-self.span // (16 * self.m.hop)), len(self.m.fine) - 1
        self.gains = np.zeros((self.m.channels, tiles, 16, bands), int)
        slots, c, usual, s = new_context(), contexts(8), {}, {}
        for tile, channel, row, b in product(*map(range, (tiles, self.m.channels, 16, bands))):
            weighted = [(2, row, b - 1), (1, row, b - 2), (b > 0, row, b // 2)]
            weighted += [(row > 0, row // 2, b), (row > 0, row - 1, b)]
            near = sum(times * s.get((channel, r, band), 0) for times, r, band in weighted)
            near += s[channel - 1, row, b] if channel % 2 else 0
            u, value = usual.get(key := (channel, row.bit_length(), b), 64), 0
            context = min((lg(16 * near + u + 4) - 16) // 4, 15)
            if self.r.adaptive(slots[context]):
                value = min(1 + abs(self.r.integer(c[context // 2])), 4095) * (
                    1 - 2 * self.r.bits(1)
                )
            self.gains[channel, tile, row, b], s[channel, row, b] = value, min(abs(value), 6)
            usual[key] = u + (256 * min(abs(value), 6) - u) // 16

    def symbols(self):
        tables = self.angles, self.steps, self.points, self.noise
        rows = [value for table in tables for row in table.values() for value in row]
        return [*self.lengths, *self.reaches, *rows, *self.gains.ravel()]


def stretched(row, length):
    stride = 65536 * len(row) // length
    places = (max(n * stride + stride // 2 - 32768, 0) for n in range(length if row else 0))
    pairs = ((place // 65536, place // 4096 % 16) for place in places)
    return [
        (row[i] * (16 - part) + row[min(i + 1, len(row) - 1)] * part) // 16 for i, part in pairs
    ]
