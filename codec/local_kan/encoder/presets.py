"""What each effort and each tune does.

The encoder lowers bits + lambda * weight * error^2, so every constant is in bits.
"""

from dataclasses import dataclass

from neaf.codec.local_kan.format.parameters import Parameters


@dataclass(frozen=True)
class Preset:
    partition_sweeps: int
    trellis: int  # it has 4 << trellis states
    gain_sweeps: int
    calibration_chunks: int  # the network is fitted to this many, spread over the recording
    network_steps: int
    seconds_per_million: float  # samples, on two cores
    waveform_slack: float = 0.008  # of the bytes may stay unspent
    hints: bool = False
    rounds: int = 0  # of gradient descent on the coefficients and the step field
    polishes: int = 0  # and on the gain field


@dataclass(frozen=True)
class Tuning:
    listening: bool
    step_cost: float  # what an error of one step is worth; more gives coarser steps
    empty_band_bits: float  # what an empty band costs below the bandwidth
    offset: int  # moving values away from zero gives back some of the energy that is dropped
    # Each scales weighted energy so that log2(1 + x) / 2 follows a coefficient's cost.
    block_knee: float  # in bits plus distortion
    forecast_knee: float  # in bits


@dataclass(frozen=True)
class Config:
    parameters: Parameters
    preset: Preset
    tuning: Tuning


TUNINGS = {
    "waveform": Tuning(
        listening=False, step_cost=3.5, empty_band_bits=0.2, offset=1, block_knee=4, forecast_knee=2
    ),
    "listening": Tuning(
        listening=True,
        step_cost=2.6,
        empty_band_bits=1.1,
        offset=10,
        block_knee=9.3,
        forecast_knee=3,
    ),
}
PRESETS = {
    "fast": Preset(
        partition_sweeps=0,
        trellis=1,
        gain_sweeps=1,
        calibration_chunks=2,
        network_steps=20,
        seconds_per_million=0.25,
    ),
    "normal": Preset(
        partition_sweeps=2,
        trellis=2,
        gain_sweeps=3,
        calibration_chunks=4,
        network_steps=100,
        seconds_per_million=0.5,
    ),
    "best": Preset(
        partition_sweeps=16,
        trellis=6,
        gain_sweeps=4,
        calibration_chunks=12,
        network_steps=800,
        seconds_per_million=6,
        waveform_slack=0.001,
        hints=True,
        rounds=8,
        polishes=4,
    ),
}
