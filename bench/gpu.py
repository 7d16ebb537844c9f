"""`neaf bench gpu`: does a GPU give the CPU's results, and how much sooner?"""

from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch.profiler import ProfilerActivity, profile

from neaf.bench.melody import melody
from neaf.codec import DeviceError, Encoded, decode, encode, resolve_device
from neaf.codec.paper.encoder.initialisation import draw_cycles, initialise
from neaf.codec.paper.encoder.recipes import tuned
from neaf.codec.paper.encoder.training import Training, TrainingSet
from neaf.codec.paper.format.network import activation_limit, build
from neaf.spec.architecture import Architecture

_RATE_HZ = 48_000
_KBPS = 48
_FRAMES = 8192  # that the full networks are fitted to
_BATCH = 2048
_SNR_TOLERANCE_DB = 1.0  # fits on two devices round differently, and so end in different places
_GRADIENT_TOLERANCE = 1e-2  # relative
_DECODE_TOLERANCE = 1e-4  # of full scale, as for any decoder
_WAVEFORM = {"tune": "waveform"}
_SMALL = "width=16,depth=2,segment=0.05"
# Between them, these take every path that runs on a device.
_ENCODES: dict[str, dict[str, Any]] = {
    "local-kan": _WAVEFORM,
    "local-kan at best, for listening": {"effort": "best"},
    "fourier-kan": _WAVEFORM,
    "fourier-kan for listening": {},
    "fourier-kan in many segments": {
        "architecture": f"{_SMALL},harmonics=64:3:2",
        "effort": "fast",
    },
    "neff-sine": _WAVEFORM,
    "neff-sine for listening": {},
    "neff-sine in many segments": {"architecture": _SMALL, "effort": "fast"},
}


class _Row(NamedTuple):
    job: str
    cpu_s: float
    device_s: float
    busy_s: float  # that the GPU spent in kernels and copies
    check: str
    passed: bool


def run(device: str = "cuda", seconds: float = 6.0, steps: int = 200) -> None:
    """Fit all three models on the CPU and on a GPU, compare the results and time both."""
    device = resolve_device(device)
    print(torch.cuda.get_device_name(device) if device != "cpu" else "cpu", end="\n\n")
    print(f"| Job | Seconds on cpu | Seconds on {device} | Share on the GPU | Check | Passed |")
    print("| --- | --- | --- | --- | --- | --- |")
    failed = []
    for rows in _codecs(device, seconds), _networks(device, steps):
        for row in rows:
            times = f"{row.cpu_s:.2f} | {row.device_s:.2f} | {row.busy_s / row.device_s:.0%}"
            verdict = "yes" if row.passed else "NO"
            print(f"| {row.job} | {times} | {row.check} | {verdict} |", flush=True)
            failed += [] if row.passed else [row.job]
    if failed:
        raise DeviceError(f"{device} and the CPU disagree on {', '.join(failed)}")


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = perf_counter()
    result = work()
    return perf_counter() - began, result


def _busy_s(work: Callable[[], object], device: str) -> float:
    """From a run of its own, since the profiler slows the host."""
    if device == "cpu":
        return 0
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        work()
    events = (event for event in profiler.events() or () if event.device_type.name == "CUDA")
    return float(sum(event.time_range.elapsed_us() for event in events)) / 1e6


def _encode(samples: ArrayLike, **options: Any) -> Encoded:
    return encode(samples, _RATE_HZ, **options)


def _codecs(device: str, seconds: float) -> Iterator[_Row]:
    """The papers' reports come from decoding on the CPU, so this also checks that files travel."""
    audio = melody(seconds, _RATE_HZ)
    for job, options in _ENCODES.items():
        model = job.split()[0]
        fit: Callable[..., Encoded] = partial(_encode, model=model, bitrate=_KBPS, **options)
        # To warm up. A shorter clip would leave local-kan's networks unfitted.
        fit(audio[: 2 * _RATE_HZ if model == "local-kan" else _RATE_HZ // 10], device=device)
        (cpu_s, expected), (device_s, data) = (
            _timed(partial(fit, audio, device=d)) for d in ("cpu", device)
        )
        busy_s = _busy_s(partial(fit, audio, device=device), device)
        snrs = expected.report.snr, data.report.snr
        check, passed = (
            f"{snrs[0]:.2f} and {snrs[1]:.2f} dB",
            abs(snrs[0] - snrs[1]) <= _SNR_TOLERANCE_DB,
        )
        yield _Row(f"encode with {job}", cpu_s, device_s, busy_s, check, passed)
        if job == model != "local-kan":
            yield _decoding(model, data, device)


def _decoding(model: str, data: bytes, device: str) -> _Row:
    (cpu_s, expected), (device_s, found) = (
        _timed(partial(decode, data, device=d)) for d in ("cpu", device)
    )
    busy_s = _busy_s(partial(decode, data, device=device), device)
    difference = float(abs(found.samples - expected.samples).max())
    check, passed = f"samples differ by {difference:.0e}", difference <= _DECODE_TOLERANCE
    return _Row(f"decode {model}", cpu_s, device_s, busy_s, check, passed)


def _networks(device: str, steps: int) -> Iterator[_Row]:
    for model in "neff-sine", "fourier-kan":
        shape = Architecture.published(model)
        (cpu_s, expected), (device_s, found) = (_train(shape, d, steps) for d in ("cpu", device))
        busy_s = _busy_s(partial(_train, shape, device, steps), device)
        difference = float((found - expected).norm() / expected.norm())
        job, check = f"{steps} steps of the full {model}", f"gradients differ by {difference:.0e}"
        yield _Row(job, cpu_s, device_s, busy_s, check, difference <= _GRADIENT_TOLERANCE)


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
