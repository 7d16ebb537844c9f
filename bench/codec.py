"""Quality beside Opus, MP3 and AAC, from real bytes and real decodes."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from neaf.bench.clips import SCORED_S, Clip
from neaf.bench.comparison import Comparison, Scored
from neaf.bench.metrics import GENERAL_JUDGES, JUDGES
from neaf.bench.peers import PEERS
from neaf.codec import encode
from neaf.codec.bitstream.ceiling import bitrate_of
from neaf.spec.errors import OptionError
from neaf.spec.options import Effort, ModelName, Tune


def run(
    files: list[Path],
    bitrate: Annotated[str, Option(help="Of the peers, in kbit/s for each channel.")] = "16,32,48",
    share: Annotated[str, Option(help="Of Opus's bytes for each clip.")] = "0.4,0.55,0.75",
    quality: Annotated[str, Option(help="Constant qualities; `default` is no options.")] = "",
    judges: Annotated[str, Option(help="For speech: pesq,estoi.")] = GENERAL_JUDGES,
    peers: str = "opus",
    model: ModelName = "local-kan",
    effort: Effort = "normal",
    tune: Tune = "listening",
    output: Annotated[Path, Option(help="Runs into one folder add up.")] = Path("bench-results"),
) -> None:
    """Score neaf and its peers on the first 8 s of FILES. Lists are separated by commas."""
    panel = _known("judge", judges, [*JUDGES])
    output.mkdir(parents=True, exist_ok=True)
    log, label = output / "codec.jsonl", f"{model} {effort}" + " waveform" * (tune == "waveform")
    options: dict[str, Any] = {"model": model, "effort": effort, "tune": tune}

    def record(clip: Clip, data: bytes, codec: str, setting: str, nominal: float) -> None:
        kbps = bitrate_of(clip.source, len(data)) / clip.source.channels
        scores = clip.scores(data, panel, codec if codec in PEERS else None)
        with log.open("a") as file:
            print(
                json.dumps(asdict(Scored(codec, setting, nominal, clip.name, kbps, scores))),
                file=file,
            )

    for clip in (Clip.read(path, SCORED_S) for path in files):
        for nominal in map(float, _split(bitrate)):
            for peer in _known("peer", peers, [*PEERS]):
                record(clip, clip.by_peer(peer, nominal), peer, "", nominal)
            for part in _split(share):
                record(clip, clip.by_neaf(float(part), nominal, **options), label, part, nominal)
        for step in _split(quality):
            chosen = None if step == "default" else float(step)
            data = encode(clip.samples, clip.source.rate, quality=chosen, **options)
            record(clip, data, label, step, 0)
    logged = (Scored(**json.loads(line)) for line in log.read_text().splitlines())
    comparison = Comparison(logged, [path.stem for path in files], panel)
    print("\n\n".join(comparison.tables()))
    comparison.plot(output / "codec.png")


def _split(text: str) -> list[str]:
    return [part for part in text.split(",") if part]


def _known(kind: str, text: str, known: list[str]) -> list[str]:
    for name in set(_split(text)) - set(known):
        raise OptionError(f"unknown {kind} {name!r}; the {kind}s are {', '.join(known)}")
    return _split(text)
