"""The files that a command's arguments name, and where each one's output goes."""

import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from neaf.cli.streams import STANDARD, SUFFIX
from neaf.spec.errors import NeafError, OptionError
from neaf.spec.header import read_header, view_of
from neaf.spec.source import UNKNOWN_MEDIA_TYPE, Picture

# The content says how a file is read. Its name only says that it must be readable.
_AUDIO_SUFFIX = re.compile(
    r"\.(3g[2p]|aac|ac3|aif[cf]?|amr|ape|asf|au|avi|awb|bwf|caf|ds[df]|dts|eac3|flac|m4[abv]|mk[av]"
    r"|mov|mp[1-4acg]|mpeg|og[agv]|opus|rf64|shn|snd|sph|spx|tak|tta|voc|w64|wave?|webm|wm[av]|wv)",
    re.IGNORECASE,
)
_TEXT = re.compile(rb"[\t-\r\x1a\x1b -\xff]*")
_SNIFFED_BYTES = 8192  # some formats open with a kilobyte of text


@dataclass(frozen=True)
class Plan:
    targets: dict[Path, Path]  # each input's output
    is_bulk: bool = False  # there were several inputs, or a folder
    foreign: int = 0  # files that were left out, since they are of another kind
    makes_folders: bool = False


def plan_encodes(inputs: list[Path], output: str | None) -> Plan:
    return _plan(inputs, output, SUFFIX, _may_be_audio, is_named_as_audio)


def plan_decodes(inputs: list[Path], output: str | None, suffix: str) -> Plan:
    return _plan(inputs, output, suffix, _is_bitstream, lambda path: path.suffix == SUFFIX)


def plan_inspections(inputs: list[Path]) -> Plan:
    if not _is_bulk(inputs):
        return Plan({inputs[0]: STANDARD})
    found = _find(inputs)
    targets = dict.fromkeys(filter(_is_bitstream, found), STANDARD)
    return Plan(targets, True, len(found) - len(targets))


def is_named_as_audio(path: Path) -> bool:
    return bool(_AUDIO_SUFFIX.fullmatch(path.suffix))


def is_whole_bitstream(path: Path) -> bool:
    """By its header and its length."""
    with suppress(NeafError, OSError):
        header, audio = read_header(view := view_of(path))
        return len(view) == audio.stop + header.attachment_bytes
    return False


def _is_bitstream(path: Path) -> bool:
    return path.suffix == SUFFIX or not path.is_file() or is_whole_bitstream(path)


def _may_be_audio(path: Path) -> bool:
    """Text and images are not. Whatever cannot be opened will say so when its turn comes."""
    if is_named_as_audio(path) or not path.is_file():
        return True
    try:
        with path.open("rb") as file:
            head = file.read(_SNIFFED_BYTES)
    except OSError:
        return True
    is_text = _TEXT.fullmatch(head) or _TEXT.fullmatch(_from_utf16(head))
    return not is_text and Picture(head).media_type == UNKNOWN_MEDIA_TYPE


def _from_utf16(head: bytes) -> bytes:
    has_mark = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return head.decode("utf-16", "replace").encode() if has_mark else head


def _is_bulk(inputs: list[Path]) -> bool:
    return len(inputs) > 1 or (inputs[0] != STANDARD and inputs[0].is_dir())


def _plan(
    inputs: list[Path],
    output: str | None,
    suffix: str,
    may_fit: Callable[[Path], bool],
    is_named_to_fit: Callable[[Path], bool],
) -> Plan:
    first, given = inputs[0], Path(output) if output else None
    is_bulk = _is_bulk(inputs)
    if not is_bulk and not (output and (output[-1] in "/\\" or Path(output).is_dir())):
        return Plan({first: given or (first if first == STANDARD else first.with_suffix(suffix))})
    if given and first == STANDARD and not is_bulk:
        raise OptionError("standard input has no name, so -o must name a file")
    _refuse_standard([given])
    if given and (given.is_file() or given.suffix == suffix):
        raise OptionError(f"with several inputs, -o must name a folder, not {given}")
    # What an earlier run wrote is neither an input nor worth counting.
    found = {
        origin: given / place if given else origin
        for origin, place in _find(inputs).items()
        if not (is_bulk and origin.suffix == suffix and origin.is_file())
    }
    places = {origin: place for origin, place in found.items() if not is_bulk or may_fit(origin)}
    targets = _name(places, suffix, is_named_to_fit)
    return Plan(targets, is_bulk, len(found) - len(places), makes_folders=given is not None)


def _name(
    places: dict[Path, Path], suffix: str, is_named_to_fit: Callable[[Path], bool]
) -> dict[Path, Path]:
    """talk.wav and talk.mp3 would share a name, so they keep their suffixes. Beside talk.npy,
    which may well be no audio, talk.wav does not."""
    claims = Counter(place.with_suffix(suffix) for place in places.values())
    firm = Counter(place.with_suffix(suffix) for place in places.values() if is_named_to_fit(place))
    targets = {}
    for origin, place in places.items():
        short, rivals = place.with_suffix(suffix), firm if is_named_to_fit(place) else claims
        targets[origin] = short if rivals[short] == 1 else Path(f"{place}{suffix}")
    for target, count in Counter(targets.values()).items():
        if count > 1:
            raise OptionError(f"{count} inputs would be saved as {target}; give them separately")
    return targets


def _refuse_standard(paths: list[Path] | list[Path | None]) -> None:
    if STANDARD in paths:
        raise OptionError("- stands for one file, so it cannot go with a folder or other inputs")


def _find(inputs: list[Path]) -> dict[Path, Path]:
    """Each file, with its place in a mirror of the inputs."""
    _refuse_standard(inputs)
    names = _folder_names([given for given in inputs if given.is_dir()])
    found = {}
    for given in inputs:
        if given not in names:
            found[given] = Path(given.name)
            continue
        for path in sorted(given.rglob("*")):
            inside = path.relative_to(given)
            if path.is_file() and not any(part.startswith(".") for part in inside.parts):
                found[path] = names[given] / inside
    return found


def _folder_names(folders: list[Path]) -> dict[Path, Path]:
    """A lone folder is the mirror itself. Namesakes keep as much of their paths as differs."""
    whole = {folder: Path(os.path.normpath(folder.absolute())) for folder in folders}
    distinct = set(whole.values())
    if len(distinct) < 2:
        return dict.fromkeys(folders, Path())
    if len({path.name for path in distinct}) == len(distinct):
        return {folder: Path(path.name) for folder, path in whole.items()}
    shared = os.path.commonpath([path.parent for path in distinct])
    return {folder: path.relative_to(shared) for folder, path in whole.items()}
