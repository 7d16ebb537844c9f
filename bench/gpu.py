"""`neaf bench gpu`: does a GPU give the CPU's results, and how much sooner?"""

from collections.abc import Iterator
from time import perf_counter
from typing import get_args

import torch

from neaf.bench.melody import melody
from neaf.codec import DeviceError, encode, resolve_device
from neaf.codec.paper.encoder.initialisation import draw_cycles, initialise
from neaf.codec.paper.encoder.recipes import tuned
from neaf.codec.paper.encoder.training import Training, TrainingSet
from neaf.codec.paper.format.network import activation_limit, build
from neaf.spec.architecture import Architecture
from neaf.spec.options import ModelName

_RATE_HZ = 48_000
_KBPS = 48
_FRAMES = 8192  # that the full networks are fitted to
_BATCH = 2048
_SNR_TOLERANCE_DB = 1.0  # fits on two devices round differently, and so end in different places
_GRADIENT_TOLERANCE = 1e-2  # relative


def run(device: str = "cuda", seconds: float = 6.0, steps: int = 200) -> None:
    """Fit all three models on the CPU and on a GPU, compare the results and time both."""
    device = resolve_device(device)
    print(torch.cuda.get_device_name(device) if device != "cpu" else "cpu", end="\n\n")
    print(f"| Job | Seconds on cpu | Seconds on {device} | Check | Passed |")
    print("| --- | --- | --- | --- | --- |")
    failed = []
    for rows in _codecs(device, seconds), _networks(device, steps):
        for job, times, check, passed in rows:
            verdict = "yes" if passed else "NO"
            print(f"| {job} | {times[0]:.2f} | {times[1]:.2f} | {check} | {verdict} |", flush=True)
            failed += [] if passed else [job]
    if failed:
        raise DeviceError(f"{device} and the CPU disagree on {', '.join(failed)}")


_Row = tuple[str, list[float], str, bool]


def _codecs(device: str, seconds: float) -> Iterator[_Row]:
    """A report's SNR comes from decoding on the CPU, so this also checks that files travel."""
    audio = melody(seconds, _RATE_HZ)
    for model in get_args(ModelName):
        times, snrs = [], []
        for where in "cpu", device:
            for samples in audio[: _RATE_HZ // 10], audio:  # the first warms up
                began = perf_counter()
                data = encode(
                    samples, _RATE_HZ, device=where, model=model, bitrate=_KBPS, tune="waveform"
                )
            times.append(perf_counter() - began)
            snrs.append(data.report.snr or 0)
        check = f"{snrs[0]:.2f} and {snrs[1]:.2f} dB"
        yield f"encode with {model}", times, check, abs(snrs[0] - snrs[1]) <= _SNR_TOLERANCE_DB


def _networks(device: str, steps: int) -> Iterator[_Row]:
    for model in "neff-sine", "fourier-kan":
        shape = Architecture.published(model)
        (cpu_s, expected), (device_s, found) = (_train(shape, d, steps) for d in ("cpu", device))
        difference = float((found - expected).norm() / expected.norm())
        job, check = f"{steps} steps of the full {model}", f"gradients differ by {difference:.0e}"
        yield job, [cpu_s, device_s], check, difference <= _GRADIENT_TOLERANCE


def _train(shape: Architecture, device: str, steps: int) -> tuple[float, torch.Tensor]:
    """The seconds that the steps take, and the gradient before the first."""
    generator, recipe = torch.Generator().manual_seed(0), tuned(shape, steps, _BATCH, _FRAMES)
    network = build(shape, draw_cycles(shape), segments=1, channels=1)
    initialise(network, shape, recipe.gains, generator)
    network.to(device)
    times = torch.linspace(-1, 1, _FRAMES, dtype=torch.float64, device=device)
    targets = (1000 * times).sin().float()[None, None]
    gradients = torch.autograd.grad(network.loss(times, targets).sum(), list(network.parameters()))
    gradient = torch.cat([part.flatten() for part in gradients]).cpu()
    examples = TrainingSet(times, targets, torch.ones_like(targets))
    training = Training(network, examples, recipe, generator, activation_limit(device))
    began = perf_counter()
    training.run()
    training.loss.cpu()  # waits for the device
    return perf_counter() - began, gradient
