"""Making golden bitstreams, with the symbols and audio that they must decode to."""

import numpy as np

from neaf.codec import decode


def add_missing(expected_path, names, make, symbols_of):
    """A vector that has to be made anew means that the format has changed."""
    expected_path.parent.mkdir(exist_ok=True)
    expected = dict(np.load(expected_path)) if expected_path.exists() else {}
    for name in names:
        if not (path := expected_path.with_name(f"{name}.safetensors")).exists():
            data = make(name)
            path.write_bytes(data)
            expected[f"{name}.symbols"] = symbols_of(data).astype("i4")
            expected[f"{name}.audio"] = decode(data).samples
            print(f"{name}: {len(data)} bytes, {data.report.snr:.1f} dB")
    np.savez_compressed(expected_path, **expected)
