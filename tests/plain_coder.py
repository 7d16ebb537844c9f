"""The range coder's reader, written from docs/range-coder.md. It shares no code with the codec."""


def new_context():
    return [[32768, 0] for _ in range(44)]


class Reader:
    def __init__(self, payload):
        self.bytes = iter(payload[5:])
        self.offset, self.range = int.from_bytes(payload[:5].ljust(5, b"\0"), "big"), 2**40

    def symbol(self, c):
        part = self.range // 65536
        s = max(s for s in range(len(c) - 1) if part * int(c[s]) <= self.offset)
        self.range = part * int(c[s + 1] - c[s])
        self.offset = min(self.offset - part * int(c[s]), self.range - 1)
        while self.range < 2**32:
            self.offset, self.range = self.offset * 256 + next(self.bytes, 0), self.range * 256
        return s

    def flag(self, z):
        return self.symbol([0, z, 65536])

    def bits(self, n):
        return sum(self.flag(32768) << place for place in reversed(range(n)))

    def adaptive(self, slot):
        share, seen = slot
        result = self.flag(share)
        change = -(share // (seen + 2)) if result else (65536 - share) // (seen + 2)
        slot[:] = share + change, min(seen + 1, 126)
        return result

    def integer(self, context):
        if not self.adaptive(context[0]):
            return 0
        negative, size = self.adaptive(context[1]), 1
        while size <= 6 and self.adaptive(context[1 + 6 * negative + size]):
            size += 1
        if size == 7:
            octave = 0
            while octave < 29 and self.adaptive(context[14 + octave]):
                octave += 1
            size = 6 + 2**octave + self.bits(octave)
        return -size if negative else size
