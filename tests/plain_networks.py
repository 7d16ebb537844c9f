"""A decoder of `fourier-kan` and `neff-sine`, written from docs/format-networks.md.

It shares no code with the codec, and trusts its input.
"""

import struct
from collections import defaultdict

import numpy as np
from numpy import cos, exp, pi, sin

from tests.plain_coder import Reader, new_context

DEFAULTS = {
    "neff-sine": "width=256,depth=5,encoding=neff,head=linear,activation=sine,omega=30",
    "fourier-kan": "width=64,depth=4,encoding=identity,head=linear,basis=fourier",
}
A = {"gabor-wavelet": 10, "gaussian": 0.1, "super-gaussian": 0.1, "laplacian": 0.1, "prelu": 0.25}
FITTED = {"incode-sine": 4, "gabor-wavelet": 2}


def activate(name, x, w, a, b, p):
    if name == "gabor-wavelet":
        h, g = exp(p[0]) * a * x, exp(-((exp(p[1]) * b * x) ** 2))
        return np.vstack([g * cos(h), g * sin(h)])
    return {
        "sine": lambda: sin(w * x),
        "incode-sine": lambda: exp(p[0]) * sin(exp(p[1]) * w * x + p[2]) + p[3],
        "gaussian": lambda: exp(-(x**2) / (2 * a**2)),
        "super-gaussian": lambda: exp(-b * x**2 / (2 * a**2)),
        "laplacian": lambda: exp(-abs(x) / a),
        "quadratic": lambda: 1 / (1 + (a * x) ** 2),
        "multi-quadratic": lambda: 1 / np.sqrt(1 + (a * x) ** 2),
        "exp-sin": lambda: exp(-sin(a * x)),
        "sigmoid": lambda: 1 / (1 + exp(-x)),
        "tanh": lambda: np.tanh(x),
        "softplus": lambda: np.log(1 + exp(a * x)) / a,
        "silu": lambda: x / (1 + exp(-x)),
        "elu": lambda: np.where(x > 0, x, a * (exp(x) - 1)),
        "prelu": lambda: np.where(x > 0, x, a * x),
        "relu": lambda: np.maximum(x, 0),
    }[name]()


def spline(u):
    return (np.maximum(2 - abs(u), 0) ** 3 - 4 * np.maximum(1 - abs(u), 0) ** 3) / 6


class Network:
    def __init__(self, model, text, cycles, channels):
        pairs = f"{DEFAULTS[model]},{text}".strip(",").split(",")
        self.named = named = dict(pair.split("=") for pair in pairs)
        self.cycles, self.channels, self.depth = cycles, channels, int(named["depth"])
        usual = "1024:5:3" if named["encoding"] == "identity" else "16:5:3"
        first, hidden, last = map(int, named.get("harmonics", usual).split(":"))
        self.harmonics = [first, *[hidden] * (self.depth - 1), last]
        self.is_series = named.get("basis") == "fourier" and named["encoding"] == "identity"
        self.fitted = FITTED.get(named.get("activation"))

    def inputs(self, t):
        if self.named["encoding"] == "identity":
            return t[None]
        if self.named["encoding"] == "rff":
            phases = 2 * pi * (np.outer(self.cycles, t) % 1)
            return np.vstack([cos(phases), sin(phases)])
        k = np.arange(int(self.named.get("frequencies", 12)))
        phases = 2 * pi * (np.outer(2.0 ** (k - 1), t) % 1)
        return np.vstack([t, cos(phases), sin(phases)])

    def features(self, layer, x, p):
        named = self.named
        if named.get("basis") == "fourier":
            orders = range(1, self.harmonics[layer] + 1)
            return np.vstack([wave(k * x) for k in orders for wave in (cos, sin)])
        if named.get("basis") == "b-spline":
            return np.vstack(
                [x / (1 + exp(-x)), *(spline(2.5 * (x + 1) - j) for j in range(-1, 7))]
            )
        if layer == 0:
            return x
        name = named["activation"]
        w = named.get("first_omega", named["omega"]) if layer == 1 else named["omega"]
        a, b = named.get("a", A.get(name, 1)), named.get("b", 5 if name == "gabor-wavelet" else 1)
        return activate(name, x, float(w), float(a), float(b), p)

    def shapes(self):
        x, last = self.inputs(np.zeros(1)), 1 if self.named["head"] == "linear" else 256
        for layer in range(self.depth + 1):
            if layer and self.fitted:
                yield 1, self.fitted
            rows = int(self.named["width"]) if layer < self.depth else last * self.channels
            yield rows, 1 + len(self.features(layer, x, np.zeros(4)))
            x = np.zeros((rows, 1))

    def __call__(self, matrices, t):
        x, matrices = self.inputs(t), iter(matrices)
        for layer in range(self.depth + 1):
            p = next(matrices)[0] if layer and self.fitted else None
            x = next(matrices) @ np.vstack([np.ones_like(t), self.features(layer, x, p)])
        if self.named["head"] == "linear":
            return x
        y = 2 * np.arange(256) / 255 - 1
        u = abs(y) * (1 + np.log(255))
        sizes = {"mu-law": 256 ** abs(y) - 1, "a-law": np.where(u < 1, u, exp(u - 1))}
        softmax = exp(x.reshape(self.channels, 256, -1))
        return np.sign(y) * sizes[self.named["head"]] / 255 @ softmax / softmax.sum(1)


def context(row, above, c):
    if len(row) <= 12:
        return 8 * min(c, 3) + min((abs(above[c]).bit_length() + 1) // 2, 7)
    size = sum(m * abs(row[c - i]) for i, m in enumerate([3, 3, 2, 2, 1, 1], 1) if i <= c)
    size += sum(map(abs, above[max(c - 2, 0) : c + 3]))
    return min((size**2).bit_length(), 31)


def sinusoids(integer, shapes, scale_factor):
    def size(n):
        return min((n**2).bit_length(), 23)

    units, outputs = (np.zeros(shape) for shape in shapes)
    origin, steps, before, frequency, gap = -(scale_factor // 16), [], 0, 0, 0
    for u in range(integer("UNITS")):
        level = integer("LEVEL", before // 2)
        exponent, level = origin - level, min(max(level, 0), 40)
        step, before = (181 if level % 2 else 256) * 2**16 // 2 ** (level // 2), min(level, 23)
        more = integer("MORE", before // 2)
        row = [integer("PHASE", before)]
        row += [min(frequency // step, 2**24) + integer("FREQUENCY", size(gap // step))]
        row += [integer("ENCODING", before // 2) for _ in range(more)]
        gap += (abs(abs(row[1]) * step - frequency) - gap) // 4
        frequency = abs(row[1]) * step
        steps.append(step)
        units[u, : len(row)] = np.array(row) * 2 ** (scale_factor / 32 + exponent / 2)
    for channel in range(len(outputs)):
        exponent, row, ratio = origin - integer("OUTPUT"), [integer("BIAS")], 0
        for step in steps:
            row.append(integer("AMPLITUDE", min(channel, 1), size(2 * ratio // step)))
            ratio += (abs(row[-1]) * step - ratio) // 4
        outputs[channel, : len(row)] = np.array(row) * 2 ** (scale_factor / 32 + exponent / 2)
    return [units, outputs]


def read_segments(network, payload, shaped, ordered):
    """Yields each segment's live flags, gain, shaping and matrices, for as long as it is asked."""
    reader, contexts, live_slot = Reader(payload), defaultdict(new_context), [32768, 0]
    shapes, remembered, scale_factor, gain = list(network.shapes()), {}, None, 0

    def integer(*name):
        return reader.integer(contexts[name])

    def matrix(m, rows, columns):
        used, exponent, above = remembered.get(m, (0, 0, [0] * columns))
        values, exponents, most = [], [], 0
        for r in range(rows):
            row, used = [0] * columns, used + integer("USED", m)
            exponent += integer("EXPONENT", m) if used else 0
            for c in range(used):
                row[c] = integer("VALUE", m, context(row, above, c))
            if r == 0:
                remembered[m] = used, exponent, row
            above, most = row if used else above, max(most, used)
            values.append(row)
            exponents.append([exponent])
        bands, k = np.zeros(columns), 1
        while m == 0 and network.is_series and (start := (2 + k % 2) * 2 ** (k // 2) - 1) < most:
            bands[start:] += integer("BAND")
            k += 1
        factor = 0 if shaped and m else scale_factor
        return np.array(values) * 2 ** (factor / 32 + (exponents + bands) / 2)

    while True:
        live = np.array([reader.adaptive(live_slot) for _ in range(network.channels)])
        shaping, matrices = [0] * 12, []
        if live.any():
            scale_factor = integer("SCALE_FACTOR") if scale_factor is None else scale_factor
            gain += integer("GAIN")
            if shaped:
                shaping = [integer("SHAPING", k) for k in range(12)]
            if ordered:
                matrices = sinusoids(integer, shapes, scale_factor)
            else:
                matrices = [matrix(m, *shape) for m, shape in enumerate(shapes)]
        yield live, gain, shaping, matrices


def decode(model, frames, channels, chunk_frames, weights, payloads):
    hop, overlap, switches, n = struct.unpack_from("<IHBH", weights)
    periodic, shaped, ordered = switches & 1, switches & 2, switches & 4
    network = Network(
        model, weights[9 : 9 + n].decode(), np.frombuffer(weights[9 + n :], "<f4"), channels
    )
    span, count = hop + overlap, -(-frames // hop)
    audio, o = np.zeros((count * hop + overlap, channels)), np.arange(span)
    t = (2 * o / span - 1) * (pi if periodic else 1)
    for s in range(count):
        if s * hop % chunk_frames == 0:
            segments = read_segments(network, payloads[s * hop // chunk_frames], shaped, ordered)
        live, gain, shaping, matrices = next(segments)
        fade = np.ones(span)
        if overlap and s > 0:
            fade *= sin(pi / 2 * np.minimum(o / overlap, 1)) ** 2
        if overlap and s < count - 1:
            fade *= sin(pi / 2 * np.minimum((span - o) / overlap, 1)) ** 2
        if live.any():
            window = np.sqrt(fade) if periodic else fade
            v = (t + pi) / 2
            u = t + sum(shaping[k - 1] * sin(k * v) / k for k in range(1, 5)) / 256
            window *= exp(sum(shaping[k + 3] * cos(k * v) for k in range(1, 9)) / 8)
            audio[s * hop :][:span] += (network(matrices, u) * window).T * live * 2 ** (gain / 4)
    return audio[:frames]
