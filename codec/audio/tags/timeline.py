"""Chapters, markers and loops on the timeline of a decode, which has its own rate and range."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from neaf.spec.source import Chapter, Marker, Source

_LOOP_TAGS = "LOOPSTART", "LOOPLENGTH", "LOOPEND"  # in frames, as games read them


def moved(source: Source, rate: int, frames: range) -> Source:
    """The source's tags and attachments, for these frames at this rate."""
    if (rate, frames) == (source.rate, range(source.frames)):
        return source

    def place(frame: int) -> int:
        return (2 * frame * rate + source.rate) // (2 * source.rate) - frames.start

    def place_inside(frame: int) -> int:
        return place(min(frame, source.frames))

    old, start_s, length_s = source.attachments, frames.start / rate, len(frames) / rate
    chapters = (
        Chapter(max(each.start - start_s, 0), min(each.end - start_s, length_s), each.title)
        for each in old.chapters
    )
    attachments = replace(
        old,
        chapters=tuple(each for each in chapters if each.end - each.start > 0.5 / rate),
        markers=tuple(_markers(old.markers, place_inside, len(frames), place(source.frames))),
    )
    return replace(source, tags=_tags(source.tags, place, len(frames)), attachments=attachments)


def _markers(
    markers: tuple[Marker, ...], place: Callable[[int], int], length: int, source_end: int
) -> Iterator[Marker]:
    """A region is cut to the range. Part of a loop would be another sound, so it is dropped."""
    for marker in markers:
        start = place(marker.start)
        if marker.end is None:
            if 0 <= start < length or start == length == source_end:
                yield replace(marker, start=start)
            continue
        stop = max(place(marker.end + 1), start + 1)
        inside = max(start, 0), min(stop, length)
        if inside[0] < inside[1] and (not marker.loop or inside == (start, stop)):
            yield replace(marker, start=inside[0], end=inside[1] - 1)


def _tags(tags: Mapping[str, str], place: Callable[[int], int], length: int) -> dict[str, str]:
    counts = {
        name: int(text)
        for name, text in tags.items()
        if name.upper() in (*_LOOP_TAGS, "TIME_REFERENCE") and text.isdecimal() and len(text) < 20
    }
    stated = {name.upper(): count for name, count in counts.items()}
    first = stated.get("LOOPSTART", 0)
    start = place(first)
    stop = place(stated.get("LOOPEND", first + stated.get("LOOPLENGTH", 0)))
    # A broadcast WAV says how many frames after midnight it starts.
    new = {"TIME_REFERENCE": place(stated.get("TIME_REFERENCE", 0)) - 2 * place(0)}
    if 0 <= start <= stop <= length:
        new |= dict(zip(_LOOP_TAGS, (start, stop - start, stop), strict=True))
    kept = {name: text for name, text in tags.items() if name not in counts}
    return kept | {name: str(new[name.upper()]) for name in counts if name.upper() in new}
