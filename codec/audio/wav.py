"""A WAV's chunks for what travels with the audio."""

from neaf.codec.audio.recording import Source
from neaf.codec.audio.tags.markers import write_wav_markers
from neaf.spec.source import values_of
from neaf.spec.wav import info_id, riff_chunk, wav_header


def wav_front(source: Source, speaker_mask: int | None) -> bytes:
    """All that precedes the samples. An ID3 chunk has whatever LIST INFO has no place for."""
    tags, attachments = source.tags, source.attachments
    chunks = write_wav_markers(attachments, source.rate)
    plain = {info_id(name) for name, text in tags.items() if len(values_of(text)) == 1}
    if attachments.pictures or attachments.chapters or len(plain - {None}) < len(tags):
        from neaf.codec.audio.tags.id3 import write_id3v2

        chunks += riff_chunk("id3 ", write_id3v2(tags, attachments))
    shape = source.rate, source.channels, source.frames, source.sample_format
    return wav_header(*shape, speaker_mask=speaker_mask, tags=tags, chunks=chunks)
