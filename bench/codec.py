"""Quality beside Opus, MP3 and AAC, from real bytes and real decodes."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Annotated

from matplotlib.figure import Figure
from typer import Option

from neaf.bench.clips import Clip
from neaf.bench.distortion import pesq_wb, snr_db
from neaf.bench.metrics import listening_scores
from neaf.bench.peers import PEERS
from neaf.codec import decode
from neaf.codec.audio.recording import Samples
from neaf.codec.bitstream.ceiling import bitrate_of
from neaf.spec.errors import OptionError
from neaf.spec.options import Effort, ModelName, Tune

_SCORES = {"zimtohrli": "Zimtohrli MOS", "visqol": "ViSQOL MOS"}


@dataclass(frozen=True)
class Result:
    codec: str
    share: float  # of Opus's bytes; 0 for a peer
    nominal: float  # the kbit/s for each channel that Opus, or the peer, was asked for
    clip: str
    kbps: float  # for each channel, from the whole file
    snr: float
    zimtohrli: float
    visqol: float
    pesq: float | None


Series = dict[tuple[str, float, float], dict[str, Result]]


def run(
    files: list[Path],
    bitrate: Annotated[str, Option(help="Of the peers, in kbit/s for each channel.")] = "16,32,48",
    share: Annotated[str, Option(help="Of Opus's bytes for each clip, for neaf.")] = "1,0.75,0.5",
    peers: str = "opus,mp3,aac",
    model: ModelName = "local-kan",
    effort: Effort = "normal",
    tune: Tune = "listening",
    speech: Annotated[
        str, Option(help="Clips with one of these in their name get PESQ.")
    ] = "speech,vctk",
    output: Annotated[Path, Option(help="Runs into one folder add up.")] = Path("bench-results"),
) -> None:
    """Score neaf and its peers on FILES, as a table and a plot. Lists are separated by commas."""
    for peer in set(_split(peers)) - PEERS.keys():
        raise OptionError(f"unknown peer {peer!r}; the peers are {', '.join(PEERS)}")
    output.mkdir(parents=True, exist_ok=True)
    log, label = output / "codec.jsonl", f"{model} {effort}" + " waveform" * (tune == "waveform")
    for path, nominal in product(files, map(float, _split(bitrate))):
        clip, results = Clip.read(path), []
        is_speech = any(word in clip.name for word in _split(speech))
        for peer in _split(peers):
            data = clip.by_peer(peer, nominal)
            decoded = PEERS[peer].decode(data, clip.source.rate, clip.source.frames)
            results.append(_score(peer, 0, nominal, clip, data, decoded, is_speech))
        for part in map(float, _split(share)):
            data = clip.by_neaf(part, nominal, model=model, effort=effort, tune=tune)
            results.append(
                _score(label, part, nominal, clip, data, decode(data).samples, is_speech)
            )
        with log.open("a") as file:
            file.writelines(json.dumps(asdict(result)) + "\n" for result in results)
    series: Series = defaultdict(dict)
    for result in (Result(**json.loads(line)) for line in log.read_text().splitlines()):
        if result.clip in {path.stem for path in files}:
            series[result.codec, result.share, result.nominal][result.clip] = result
    complete = {key: clips for key, clips in sorted(series.items()) if len(clips) == len(files)}
    _print_table(complete)
    _plot(complete, output / "codec.png")


def _split(text: str) -> list[str]:
    return [part for part in text.split(",") if part]


def _score(
    codec: str,
    share: float,
    nominal: float,
    clip: Clip,
    data: bytes,
    decoded: Samples,
    is_speech: bool,
) -> Result:
    kbps = bitrate_of(clip.source, len(data)) / clip.source.channels
    scores = listening_scores(clip.samples, decoded, clip.source.rate)
    pesq = pesq_wb(clip.samples, decoded, clip.source.rate) if is_speech else None
    snr = snr_db(clip.samples, decoded)
    return Result(
        codec, share, nominal, clip.name, kbps, snr, scores.zimtohrli, scores.visqol, pesq
    )


def _mean(clips: dict[str, Result], name: str) -> float:
    values = [value for result in clips.values() if (value := getattr(result, name)) is not None]
    return fmean(values or [float("nan")])


def _print_table(series: Series) -> None:
    print("| Opus at | Codec | Share | kbit/s | Zimtohrli | ViSQOL | Worst clip | PESQ | SNR |")
    print("| --- " * 9 + "|")
    for (codec, share, nominal), clips in sorted(series.items(), key=lambda item: item[0][2]):
        opus = series.get(("opus", 0, nominal), clips)
        worst = (
            min(getattr(clips[c], name) - getattr(opus[c], name) for c in clips) for name in _SCORES
        )
        cells = [
            f"{nominal:g}",
            codec,
            f"{share:g}" if share else "",
            f"{_mean(clips, 'kbps'):.1f}",
        ]
        cells += [f"{_mean(clips, name):.3f}" for name in _SCORES]
        cells += [" / ".join(f"{each:+.2f}" for each in worst) if opus is not clips else ""]
        cells += [f"{_mean(clips, 'pesq'):.2f}", f"{_mean(clips, 'snr'):.1f}"]
        print("| " + " | ".join(cells) + " |")


def _plot(series: Series, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 2), _SCORES.items(), strict=True):
        for codec in dict.fromkeys(codec for codec, _, _ in series):
            own = (clips for key, clips in series.items() if key[0] == codec)
            points = sorted((_mean(clips, "kbps"), _mean(clips, name)) for clips in own)
            style = "--" if codec in PEERS else "-"
            axes.plot(*zip(*points, strict=True), style, marker="o", markersize=4, label=codec)
        axes.set(xlabel="kbit/s for each channel, whole file", ylabel=title)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(path, dpi=110)
