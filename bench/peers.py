"""The codecs that neaf is measured beside, through PyAV."""

import io
from dataclasses import dataclass

import av
import numpy as np
import soxr

from neaf.codec.audio.recording import Samples


@dataclass(frozen=True)
class Peer:
    encoder: str
    container: str
    rates_hz: tuple[int, ...]

    def encode(self, samples: Samples, rate: int, bitrate: float) -> bytes:
        """A whole file, at the encoder's default settings for this many kbit/s."""
        coded_rate = next((hz for hz in self.rates_hz if hz >= rate), self.rates_hz[-1])
        if coded_rate != rate:
            samples = soxr.resample(samples, rate, coded_rate)
        layout = f"{samples.shape[1]}c"
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="flt", layout=layout)
        frame.rate, frame.pts = coded_rate, 0
        file = io.BytesIO()
        with av.open(file, "w", format=self.container) as container:
            stream = container.add_stream(self.encoder, rate=coded_rate, layout=layout)
            assert isinstance(stream, av.AudioStream)
            stream.bit_rate = round(bitrate * 1000)
            container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        return file.getvalue()

    def decode(self, data: bytes, rate: int, frames: int) -> Samples:
        """The file's audio on the source's grid. The containers record the encoders' delays."""
        with av.open(io.BytesIO(data), "r") as container:
            stream = container.streams.audio[0]
            planes = [frame.to_ndarray() for frame in container.decode(stream)]
            samples = np.concatenate(planes, axis=1).T.astype(np.float32)
            if stream.rate != rate:
                samples = soxr.resample(samples, stream.rate, rate)
        return np.pad(samples[:frames], ((0, max(0, frames - len(samples))), (0, 0)))


_MPEG_RATES_HZ = (8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
PEERS = {
    "opus": Peer("libopus", "ogg", (8_000, 12_000, 16_000, 24_000, 48_000)),
    "mp3": Peer("libmp3lame", "mp3", _MPEG_RATES_HZ),
    "aac": Peer("aac", "ipod", _MPEG_RATES_HZ),
}
