"""Channel layouts, by FFmpeg's names and as WAV's speaker mask."""

from neaf.codec.audio.recording import Source
from neaf.spec.errors import BitstreamError

# In the order of the bits of WAV's speaker mask, which FLAC shares.
WAV_SPEAKERS = (
    *("FL", "FR", "FC", "LFE", "BL", "BR", "FLC", "FRC", "BC", "SL", "SR"),
    *("TC", "TFL", "TFC", "TFR", "TBL", "TBC", "TBR"),
)
_USUAL = {1: "mono", 2: "stereo"}
# Vorbis has one layout for each count. A lone pair of surrounds may be called side or back.
_VORBIS_MASKS = {0x3, 0x7, 0x33, 0x603, 0x37, 0x607, 0x3F, 0x60F, 0x70F, 0x13F, 0x63F}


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


def speaker_mask(source: Source) -> int | None:
    """None for mono and stereo, and 0, which is unassigned, for a layout that has no mask."""
    if not source.layout and source.channels in _USUAL:
        return None
    return sum(1 << WAV_SPEAKERS.index(speaker) for speaker in arrange(source))


def fits_vorbis(source: Source) -> bool:
    """Vorbis cannot leave channels unassigned, so any other known layout would be mislabelled."""
    is_plain = source.channels == 1 or source.layout in ("", "downmix", "binaural")
    return is_plain or speaker_mask(source) in _VORBIS_MASKS
