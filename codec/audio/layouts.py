"""Channel layouts, by FFmpeg's names and as WAV's speaker mask."""

from neaf.codec.audio.recording import Source
from neaf.spec.errors import BitstreamError

# In the order of the bits of WAV's speaker mask, which FLAC shares.
WAV_SPEAKERS = (
    *("FL", "FR", "FC", "LFE", "BL", "BR", "FLC", "FRC", "BC", "SL", "SR"),
    *("TC", "TFL", "TFC", "TFR", "TBL", "TBC", "TBR"),
)
_USUAL = {1: "mono", 2: "stereo"}


def layout_name(source: Source) -> str:
    return source.layout or _USUAL.get(source.channels, f"{source.channels} channels")


def stored_layout(name: str, channels: int) -> str:
    """Nothing for a layout that goes without saying."""
    return "" if name in (_USUAL.get(channels), f"{channels} channels") else name


def arrange(source: Source) -> dict[str, int]:
    """Each speaker's channel, in WAV's order. Empty unless WAV has a place for them all."""
    if not source.layout:
        return {}
    import av

    try:
        layout = av.AudioLayout(source.layout)
        if layout.nb_channels != source.channels:
            raise ValueError("another number of channels")
    except ValueError as error:
        raise BitstreamError(f"the bitstream's layout {source.layout!r:.60} is wrong") from error
    speakers = [channel.name for channel in layout.channels]
    placed = {speaker: speakers.index(speaker) for speaker in WAV_SPEAKERS if speaker in speakers}
    return placed if len(placed) == source.channels else {}
