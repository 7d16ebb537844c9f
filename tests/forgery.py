"""Bitstreams taken apart and put together with sound checksums, so that a reader trusts them.

Run as `python -m tests.forgery SEED ROUNDS FILE...`, it fuzzes the decoder under a memory cap.
"""

import json
import random
import resource
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from zlib import crc32

import numpy as np

from neaf.codec import NeafError, decode, open_field
from neaf.codec.bitstream.container import Container, Fitted, pack

MEMORY_CAP = 3 * 2**30


def parts(data):
    container = Container(data)
    chunks = [container.payload(index) for index in range(container.header.chunk_count)]
    return container.header, Fitted(container.weights, container.header.chunk_frames, chunks)


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def repacked(data, **changes):
    """The same chunks, with other facts about their source."""
    header, fitted = parts(data)
    return pack(header.model, replace(header.source, **changes), fitted, header.version)


def with_fields(data, changes):
    """The same tensor under a header whose JSON array has `changes`, by position."""
    start = 8 + int.from_bytes(data[:8], "little")
    document = json.loads(data[8:start])
    fields = dict(enumerate(json.loads(document["__metadata__"]["neaf"]))) | changes
    document["__metadata__"]["neaf"] = compact(list(fields.values()))
    text = compact(document).encode()
    checksum = crc32(text).to_bytes(4, "little")
    return len(text).to_bytes(8, "little") + text + checksum + data[start + 4 :]


def flipped(data, position, bit=0):
    changed = bytearray(data)
    changed[position] ^= 1 << bit
    return bytes(changed)


def mutated(blob, chance):
    # Early bytes hold counts and shapes, so they get most of the attention.
    at = int(len(blob) * chance.random() ** 3)
    run = chance.choice([1, 4, 64, 4096])
    return chance.choice(
        [
            flipped(blob or b"\0", at, chance.randrange(8)),
            blob[:at] + chance.randbytes(run) + blob[at + run :],
            blob[:at] + b"\xff" * run + blob[at + run :],
            blob[:at] + blob[at + run :],
            blob[:at],
        ]
    )


def forged(data, chance):
    header, fitted = parts(data)
    source, chunks = header.source, list(fitted.chunks)
    target = chance.choice(["weights", "chunk", "chunk", "both", "header"])
    if target in ("weights", "both"):
        fitted = replace(fitted, weights=mutated(fitted.weights, chance))
    if target in ("chunk", "both"):
        index = chance.randrange(len(chunks))
        chunks[index] = mutated(chunks[index], chance)
    if target == "header":
        last = chance.choice([1, 2, 257, fitted.chunk_frames])
        change = chance.choice(
            [
                {"channels": chance.randint(1, 8)},
                {"rate": chance.choice([100, source.rate + 1, 2 * source.rate])},
                {
                    "frames": (len(chunks) - 1) * fitted.chunk_frames
                    + min(last, fitted.chunk_frames)
                },
            ]
        )
        source = replace(source, **change)
    return pack(header.model, source, replace(fitted, chunks=chunks), header.version), source


def fuzz(data, seed, rounds):
    """Count the forgeries that decode and those that are refused. Anything else is raised."""
    outcomes = Counter()
    for number in range(rounds):
        forgery, source = forged(data, random.Random(f"{seed}/{number}"))
        try:
            samples = decode(forgery).samples
            assert samples.shape == (source.frames, source.channels)
            assert np.isfinite(samples).all()
            assert np.isfinite(open_field(forgery)(np.linspace(0, source.duration_s, 9))).all()
            outcomes["decoded"] += 1
        except NeafError:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}, round {number}")
            raise
    return outcomes


if __name__ == "__main__":
    seed, rounds, *paths = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    print(json.dumps([fuzz(Path(path).read_bytes(), seed, int(rounds)) for path in paths]))
