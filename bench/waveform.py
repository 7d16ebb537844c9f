"""The SNR that `tune=waveform` reaches at given bitrates."""

from pathlib import Path
from typing import Annotated

from typer import Option

from neaf.bench.clips import Clip
from neaf.bench.distortion import snr_db
from neaf.codec import decode, encode
from neaf.spec.options import Effort


def run(
    files: list[Path],
    bitrate: Annotated[str, Option(help="In kbit/s, separated by commas.")] = "16,32,64",
    effort: Effort = "best",
) -> None:
    """Encode FILES with tune=waveform, and print the SNR of their decodes in dB."""
    bitrates = [float(each) for each in bitrate.split(",")]
    print("| Clip | " + " | ".join(f"{kbps:g} kbit/s" for kbps in bitrates) + " |")
    print("| --- " * (1 + len(bitrates)) + "|")
    for clip in map(Clip.read, files):
        cells = [clip.name]
        for kbps in bitrates:
            data = encode(
                clip.samples, clip.source.rate, bitrate=kbps, tune="waveform", effort=effort
            )
            cells.append(f"{snr_db(clip.samples, decode(data).samples):.2f}")
        print("| " + " | ".join(cells) + " |", flush=True)
