"""Sizing the networks and their fit from the options."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from neaf.codec.audio.recording import Source
from neaf.codec.model import Task
from neaf.codec.paper.encoder.allocation import Allocation, allocate_bits
from neaf.codec.paper.encoder.hearing import lambda_of
from neaf.codec.paper.encoder.initialisation import draw_cycles
from neaf.codec.paper.encoder.lengths import cheapest, excerpt_of
from neaf.codec.paper.encoder.recipes import Recipe, from_spectrum, tuned
from neaf.codec.paper.format.segmentation import MAX_HOP, Segmentation, most_chunk_segments
from neaf.spec.architecture import Architecture, Harmonics
from neaf.spec.errors import OptionError
from neaf.spec.options import EncodeOptions

CHUNK_FRAMES = 1 << 17
_LEAST_HOP, _MOST_HOP = 32, 1 << 14  # of the networks that the codec sizes itself
# The seconds that a segment may last. Longer ones resolve partials better, smear attacks more, and
# make `neff-sine` wider and so slower.
_SEGMENT_S = {
    "fourier-kan": (0.012, 0.02, 0.035, 0.06, 0.1, 0.17, 0.3),
    "neff-sine": (0.012, 0.02, 0.035, 0.06),
}
_USUAL_S = {"fourier-kan": 0.06, "neff-sine": 0.035}
_HOPS_TO_OVERLAP = {"fourier-kan": 14, "neff-sine": 8}
_RANDOM_OVERLAP = 8  # hops to an overlap, for a network with random first weights
_MOST_RANDOM_OVERLAP = 256
_BITS_PER_WEIGHT = 5  # what a network with random first weights makes best use of
_BITS_PER_UNIT = 16  # a frequency, a phase and an amplitude
_LEAST_UNITS, _MOST_UNITS = 4, 2048
_BUSIEST = 3  # no segment gets more than this many times the average units
_SNR_UNITS = 2  # sinusoids need about this many times an ideal coder's bits
_RETRY_GROWTH = 3  # each further attempt has this many times the weights for a second of audio
_NEFF_MARGIN = 4  # octaves by which NeFF stays below the sample rate, unless told otherwise
_SHAPING_HARMONICS = 8  # an envelope widens the spectrum by about these, and a warp by a seventh
_SINE_FREQUENCIES = 2
_LATER_HARMONICS = 1, 1  # the last layer of the codec's own Fourier-KAN only mixes the channels
_BATCHES_PER_EPOCH, _LEAST_BATCH, _MOST_BATCH = 8, 64, 2048  # smaller is quicker, but noisier
_SNR_DB_PER_KBIT = 20_000  # a first guess at the bitrate: 20 dB for each bit to a sample
_KBPS_PER_QUALITY = 8  # likewise, for each channel
_DRAFT_BITS_PER_KBIT = 1500  # a first guess: the busiest segment has 1.5 times the average
_EPOCHS = {"fast": 4, "normal": 16, "best": 80}
_LEAST_STEPS = {"fast": 200, "normal": 600, "best": 3000}
_SPECTRUM_STEPS = {"fast": 10, "normal": 40, "best": 200}
_FULL_STEPS_WIDTH = 256  # a wider `neff-sine` takes fewer steps, to keep its time in bounds


@dataclass(frozen=True)
class Plan:
    segmentation: Segmentation
    recipe: Recipe
    from_spectrum: bool
    listening: bool
    lmbda: float | None  # for a constant quality
    noise: float  # see Allocation


def make_plan(
    task: Task, attempt: int, progress: Callable[[float], None]
) -> tuple[Plan, Allocation]:
    """Later attempts are for a fit that missed: they give each second of audio more weights."""
    source, options = task.recording.source, task.options
    segmentation = draft_segmentation(source, options, attempt)
    if options.architecture is None and not attempt:
        segmentation = _fitted_length(task, segmentation, lambda: progress(0))
    bits = None if task.room is None else 8 * task.room(segmentation.chunk_count)
    allocation = allocate_bits(task.recording, segmentation, options, bits, progress)
    if options.architecture is None:
        if segmentation.periodic:
            highest = min(
                (allocation.bandwidth * 8 // 7 + _SHAPING_HARMONICS) * _RETRY_GROWTH**attempt,
                max(segmentation.span // 2, 1),
            )
            shape = replace(
                segmentation.architecture, harmonics=Harmonics(highest, *_LATER_HARMONICS)
            )
        else:
            sounding = max(1, segmentation.segment_count * (allocation.bits > 0).mean())
            busiest = min(allocation.busiest, _BUSIEST * allocation.bits.sum() / sounding)
            is_sized = bits is not None and options.quality is None
            busiest *= (1 if is_sized else _SNR_UNITS) * _RETRY_GROWTH**attempt
            shape = replace(segmentation.architecture, width=_units(busiest, segmentation))
        segmentation = replace(segmentation, architecture=shape)
    return plan_of(segmentation, options, allocation.noise), allocation


def _fitted_length(task: Task, draft: Segmentation, tick: Callable[[], None]) -> Segmentation:
    source, options, excerpt = task.recording.source, task.options, excerpt_of(task.recording)
    share = excerpt.source.frames / source.frames
    bits = None if task.room is None else 8 * task.room(draft.chunk_count) * share
    sampled = replace(draft, source=excerpt.source)
    noise = allocate_bits(excerpt, sampled, options, bits, lambda _: tick()).noise
    by_hop = {
        (candidate := _own_segmentation(source, options, seconds)).hop: candidate
        for seconds in _SEGMENT_S[options.model]
    }
    return cheapest(excerpt, [*by_hop.values()], options.for_listening, noise, tick)


def plan_of(segmentation: Segmentation, options: EncodeOptions, noise: float = 1) -> Plan:
    shape, effort = segmentation.architecture, options.effort
    if options.architecture is None:
        steps = round(_SPECTRUM_STEPS[effort] * min(1, _FULL_STEPS_WIDTH / shape.width))
        recipe = from_spectrum(shape, max(steps, _SPECTRUM_STEPS["fast"]), segmentation.span)
    else:
        batch = batch_for(segmentation.span)
        steps = max(_LEAST_STEPS[effort], _EPOCHS[effort] * segmentation.span // batch)
        recipe = tuned(shape, steps, batch, segmentation.span)
    lmbda = None if options.quality is None else lambda_of(options.quality, options.model)
    return Plan(
        segmentation, recipe, options.architecture is None, options.for_listening, lmbda, noise
    )


def batch_for(span: int) -> int:
    """The samples of each segment in a step, from random first weights."""
    return min(max(span // _BATCHES_PER_EPOCH, _LEAST_BATCH), _MOST_BATCH)


def draft_segmentation(source: Source, options: EncodeOptions, attempt: int = 0) -> Segmentation:
    """The segmentation, as far as it is known without reading the audio."""
    if options.architecture is None:
        return _own_segmentation(source, options, _USUAL_S[options.model])
    shape = Architecture.parse(options.model, options.architecture)
    return chosen_segmentation(
        source, options, shape, _hop_for(shape, source, options.bitrate, attempt)
    )


def chosen_segmentation(
    source: Source, options: EncodeOptions, shape: Architecture, hop: int
) -> Segmentation:
    """For a network that the user has chosen."""
    shape.check_size(source.channels)
    octaves = max(hop.bit_length() - _NEFF_MARGIN, 1)
    if shape.encoding == "neff" and not shape.frequencies and octaves < shape.frequency_count:
        shape = replace(shape, frequencies=octaves)
    overlap = min(hop // _RANDOM_OVERLAP, _MOST_RANDOM_OVERLAP)
    return _segment(source, options, shape, hop, overlap, periodic=False)


def _own_segmentation(source: Source, options: EncodeOptions, seconds: float) -> Segmentation:
    kbps = options.bitrate or (options.snr or 0) * source.channels * source.rate / _SNR_DB_PER_KBIT
    if options.quality is not None:
        kbps = min(kbps or math.inf, _KBPS_PER_QUALITY * (1 + options.quality) * source.channels)
    seconds = min(seconds, options.chunk_s or math.inf)
    hop = _even_hop(source, min(max(seconds * source.rate, _LEAST_HOP), _MOST_HOP))
    shape, overlap = Architecture.published(options.model), hop // _HOPS_TO_OVERLAP[options.model]
    if options.model == "fourier-kan":
        pyramid = Harmonics(max((hop + overlap) // 2, 1), *_LATER_HARMONICS)
        shape = replace(shape, width=source.channels, depth=1, harmonics=pyramid)
        return replace(_segment(source, options, shape, hop, overlap, periodic=True), shaped=True)
    shape = replace(shape, width=_MOST_UNITS, depth=1, frequencies=_SINE_FREQUENCIES, omega=1.0)
    segmentation = _segment(source, options, shape, hop, overlap, periodic=False)
    width = _units(_DRAFT_BITS_PER_KBIT * kbps * hop / source.rate, segmentation)
    return replace(segmentation, architecture=replace(shape, width=width), ordered=True)


def _units(bits: float, segmentation: Segmentation) -> int:
    most = min(2 * segmentation.span * segmentation.source.channels, _MOST_UNITS)
    return min(max(math.ceil(bits / _BITS_PER_UNIT), _LEAST_UNITS), most)


def _hop_for(shape: Architecture, source: Source, kbps: float | None, attempt: int) -> int:
    if shape.segment is not None:
        hop = min(max(round(shape.segment * source.rate), 1), source.frames)
        if hop > MAX_HOP:
            raise OptionError(
                f"architecture's segment can be at most {MAX_HOP / source.rate:.1f} s at this rate"
            )
        return hop
    weights = shape.weight_count(source.channels)
    if kbps is None:  # about a weight to a sample, as in the paper
        frames = weights / source.channels / _RETRY_GROWTH ** (2 * attempt)
    else:
        frames = weights * _BITS_PER_WEIGHT * source.rate / (1000 * kbps)
    return _even_hop(source, min(max(frames, _LEAST_HOP), MAX_HOP // 2))


def _even_hop(source: Source, frames: float) -> int:
    return -(-source.frames // max(1, round(source.frames / frames)))


def _segment(
    source: Source,
    options: EncodeOptions,
    shape: Architecture,
    hop: int,
    overlap: int,
    *,
    periodic: bool,
) -> Segmentation:
    count = -(-source.frames // hop)
    wanted = count if options.chunk_s is None else round(options.chunk_s * source.rate / hop)
    most = max(1, min(wanted, CHUNK_FRAMES // hop, most_chunk_segments(shape, source.channels)))
    even = -(-count // -(-count // most))
    return Segmentation(
        source, shape, draw_cycles(shape), hop, overlap * (count > 1), periodic, even
    )
