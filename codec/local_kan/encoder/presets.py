"""What each effort and each tune does.

The encoder lowers bits + lambda * weight * error^2, so its constants are in bits.
"""

from dataclasses import dataclass, replace

from neaf.codec.local_kan.encoder.psychoacoustics import Listener
from neaf.codec.local_kan.format.grid import Grid
from neaf.codec.local_kan.format.parameters import Parameters


@dataclass(frozen=True)
class Preset:
    partition_sweeps: int
    trellis: int  # it has 4 << trellis states
    calibration_chunks: int  # the networks are fitted to this many, spread over the recording
    network_steps: int
    seconds_per_million: float  # samples, on two cores
    network_passes: int = 1  # each codes those chunks with the networks of the pass before
    slack: float = 0.008  # of a bitrate may stay unspent; less takes more trials
    hints: bool = False
    rounds: int = 0  # of analysis by synthesis
    gain_sweeps: int = 1
    predicts_envelope: bool = False


@dataclass(frozen=True)
class Tuning:
    listening: bool
    step_cost: float  # what an error of one step is worth; more gives coarser steps
    finest_step: float  # of the largest coefficient; coded steps may stray below it
    worthwhile_bits: float  # a coefficient is coded if dropping it would cost more
    empty_band_bits: float  # what an empty band costs below the bandwidth
    offset: int  # moving values away from zero gives back some of the energy that is dropped
    steepness: int  # more keeps a loud tone from far bins, and less from near ones
    # Each neighbour's share in a bin's power, for block switching. The coder knows only the
    # envelope, so a coefficient that is small by chance saves it little.
    bin_blur: float
    # Each scales weighted energy so that log2(1 + x) / 2 follows a coefficient's cost.
    block_knee: float  # in bits plus distortion
    forecast_knee: float  # in bits


@dataclass(frozen=True)
class Config:
    parameters: Parameters
    grid: Grid
    preset: Preset
    tuning: Tuning
    listener: Listener | None  # for tune=listening


TUNINGS = {
    "waveform": Tuning(
        listening=False,
        step_cost=3.5,
        finest_step=2**-28,
        worthwhile_bits=5.6,
        empty_band_bits=0.2,
        offset=1,
        steepness=4,
        bin_blur=0.125,
        block_knee=4.0,
        forecast_knee=2.0,
    ),
    "listening": Tuning(
        listening=True,
        step_cost=2.55,
        finest_step=2**-25,
        worthwhile_bits=4.7,
        empty_band_bits=1.6,
        offset=7,
        steepness=6,
        bin_blur=0.05,
        block_knee=3.8,
        forecast_knee=3.0,
    ),
}
_FAST = Preset(
    partition_sweeps=0, trellis=1, calibration_chunks=2, network_steps=0, seconds_per_million=0.15
)
_NORMAL = Preset(
    partition_sweeps=2, trellis=2, calibration_chunks=4, network_steps=100, seconds_per_million=0.5
)
_BEST = Preset(
    partition_sweeps=16, trellis=6, calibration_chunks=12, network_steps=800, seconds_per_million=6
)
PRESETS = {
    "waveform": {"fast": _FAST, "normal": _NORMAL, "best": replace(_BEST, slack=0.001, hints=True)},
    "listening": {
        "fast": _FAST,
        "normal": replace(_NORMAL, rounds=1, gain_sweeps=2, predicts_envelope=True),
        "best": replace(
            _BEST,
            trellis=4,
            network_steps=300,
            network_passes=2,
            rounds=5,
            gain_sweeps=3,
            predicts_envelope=True,
        ),
    },
}
