"""What each effort does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    knot_sweeps: int
    trellis: int  # it has 4 << trellis states
    gain_sweeps: int
    pilot_chunks: int  # the network is fitted to this many, spread over the recording
    network_steps: int
    seconds_per_million: float  # samples, on two cores
    waveform_slack: float = 0.008  # of the bytes may stay unspent
    hints: bool = False
    rounds: int = 0  # of gradient descent on the coefficients and the step field
    polishes: int = 0  # and on the gain field


PRESETS = {
    "fast": Preset(
        knot_sweeps=0,
        trellis=1,
        gain_sweeps=1,
        pilot_chunks=2,
        network_steps=20,
        seconds_per_million=0.25,
    ),
    "normal": Preset(
        knot_sweeps=2,
        trellis=2,
        gain_sweeps=3,
        pilot_chunks=4,
        network_steps=100,
        seconds_per_million=0.5,
    ),
    "best": Preset(
        knot_sweeps=16,
        trellis=6,
        gain_sweeps=4,
        pilot_chunks=12,
        network_steps=800,
        seconds_per_million=6,
        waveform_slack=0.001,
        hints=True,
        rounds=8,
        polishes=4,
    ),
}
