"""A file's audio into a spool of float samples, and all that the file says about it."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from neaf.codec.audio.arrays import checked_peak
from neaf.codec.audio.demux import open_ffmpeg
from neaf.codec.audio.envelope import peel
from neaf.codec.audio.framing import Framing, framings
from neaf.codec.audio.recording import Source
from neaf.codec.audio.sndfile import is_misread_by_ffmpeg, open_sndfile
from neaf.codec.audio.spool import Spool
from neaf.codec.audio.tags.native import read_foreign_tags, read_native_tags
from neaf.codec.audio.tags.tag_set import TagSet, described
from neaf.codec.audio.tags.vorbis import MASK
from neaf.codec.audio.track import Track, UnreadableError, check_unchanged
from neaf.codec.audio.window import Window
from neaf.spec.errors import AudioError
from neaf.spec.limits import check_size
from neaf.spec.source import Chapter

_SAMPLES_PER_CHECK = 2**23


class Spooler:
    """Reads a file on creation. Frame 0 is `skipped` frames into the spool."""

    def __init__(
        self,
        file: Window,
        spool: Spool,
        progress: Callable[[], None],
        check: Callable[[Source], None],
    ) -> None:
        if not file.size:
            raise AudioError("the audio is empty: the file has no bytes")
        self._spool, self._progress, self._check = spool, progress, check
        self._unchecked = 0  # samples
        self._first: Source | None = None
        self._frames = self.skipped = 0
        self._damage_s: list[float] = []
        self._is_cut = False
        self._links: list[Chapter] = []
        self.peak = 0.0
        self.warnings: list[str] = []
        proper, tags = peel(file)
        self._sets = [read_foreign_tags(kind, file.part(at), self.warnings) for kind, at in tags]
        failure = AudioError("the audio is empty: it has no samples")
        for framing in framings(proper):
            try:
                patches = {**(framing.patches or {}), **_hidden_id3_chunks(framing)}
                self._read_link(proper.part(framing.span, patches), framing)
            except UnreadableError as error:
                failure = error
                self._is_cut = True
            progress()
        if self._first is None or not self._frames:
            raise AudioError(str(failure)) from failure
        self._warn_of_faults(self._frames / self._first.rate)
        if len({link.title for link in self._links}) > 1:
            self._sets.append(TagSet(chapters=self._links))
        source = replace(self._first, frames=self._frames)
        if any(text.strip("0xX") == "" for each in self._sets for text in each.get(MASK)):
            source = replace(source, layout="")  # FFmpeg takes FLAC's "unassigned" for a mistake
        self.source: Source = described(source, self._sets, self.warnings)
        self.warnings = [*dict.fromkeys(self.warnings)]

    def _read_link(self, file: Window, framing: Framing) -> None:
        itunsmpb = next((text for each in self._sets for text in each.get("iTunSMPB")), "")
        with _open_track(file, framing, itunsmpb) as track:
            self._first = first = self._first or track.source
            check_unchanged(first, track.source.rate, track.source.channels, self._frames)
            start_s = self._frames / first.rate
            if self._is_cut:  # but the file goes on
                self._damage_s.append(start_s)
            self._copy(track)
        self._is_cut = framing.is_cut or track.faults.is_cut
        self._damage_s += (start_s + seconds for seconds in track.faults.damage_s)
        self.warnings += track.faults.warnings
        if framing.uncounted:
            fate = "left out" if framing.patches is None else "read as audio"
            self.warnings.append(
                f"the header does not count the file's last {framing.uncounted:,} bytes;"
                f" they were {fate}"
            )
        sets = read_native_tags(track.kind, file, framing, track.tags, self.warnings)
        for each in sets:
            each.chapters = [
                Chapter(start_s + c.start, start_s + c.end, c.title) for c in each.chapters
            ]
        self._sets += sets
        self._links.append(Chapter(start_s, math.inf, ";".join(sets[0].get("title"))))

    def _copy(self, track: Track) -> None:
        rate, channels = track.source.rate, track.source.channels
        count = 0
        for block in track.blocks:
            position = self._frames + count
            check_size(rate, channels, position + len(block))
            self.peak = max(self.peak, checked_peak(block, position, rate))
            self._spool.append(block)
            count += len(block)
            self._unchecked += block.size
            if self._unchecked >= _SAMPLES_PER_CHECK:
                self._unchecked = 0
                self._check(replace(track.source, frames=self._frames + count))
            self._progress()
        kept = track.trim.kept(count)
        self.skipped += kept.start  # only Ogg has later links, and those are trimmed at the end
        self._frames += len(kept)
        self._spool.truncate((self.skipped + self._frames) * channels)

    def _warn_of_faults(self, duration_s: float) -> None:
        if count := len(self._damage_s):
            self.warnings.append(
                f"the file is damaged in {count} place{'s' * (count > 1)}, first at"
                f" {self._damage_s[0]:.2f} s; what could not be read is left out"
            )
        if self._is_cut:
            self.warnings.append(
                f"the recording is cut short; its first {duration_s:.2f} s were read"
            )


def _hidden_id3_chunks(framing: Framing) -> dict[int, bytes]:
    """Or FFmpeg would mix them into the container's own tags."""
    return {body.start - 8: b"JUNK" for name, body in framing.chunks if name.lower() == b"id3 "}


@contextmanager
def _open_track(file: Window, framing: Framing, itunsmpb: str) -> Iterator[Track]:
    """By FFmpeg, unless it would garble the file or cannot decode it, and libsndfile can."""
    readers = [open_ffmpeg(file, framing, itunsmpb), open_sndfile(file)]
    failures = []
    with ExitStack() as stack:
        for reader in readers[is_misread_by_ffmpeg(file) :]:
            try:
                track = stack.enter_context(reader)
            except UnreadableError as error:
                failures.append(error)
            else:
                yield track
                return
    raise failures[0]
