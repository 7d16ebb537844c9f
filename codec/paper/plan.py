"""Sizing the networks and their fit from the options."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from neaf.codec.audio.recording import Source
from neaf.codec.model import Task
from neaf.codec.paper.layout import MAX_HOP, Layout, most_chunk_segments
from neaf.codec.paper.needs import Needs, measure_needs
from neaf.codec.paper.network import draw_cycles
from neaf.codec.paper.recipes import Recipe, from_spectrum, tuned
from neaf.spec.architecture import Architecture, Harmonics
from neaf.spec.errors import OptionError
from neaf.spec.options import EncodeOptions

_CHUNK_FRAMES = 1 << 17
_LEAST_HOP, _MOST_HOP = 32, 1 << 14  # of the networks that the codec sizes itself
# Seconds to a segment, and hops to an overlap. Longer segments resolve partials better, smear
# attacks more, and make `neff-sine` wider and so slower.
_SEGMENTS = {"fourier-kan": (0.1, 10), "neff-sine": (0.03, 8)}
_RANDOM_OVERLAP = 8  # hops to an overlap, for a network with random first weights
_MOST_RANDOM_OVERLAP = 256
_BITS_PER_WEIGHT = 5  # what a network with random first weights makes best use of
_BITS_PER_UNIT = 16  # a frequency, a phase and an amplitude
_LEAST_UNITS, _MOST_UNITS = 4, 2048
_BUSIEST = 3  # no segment gets more than this many times the average units
_SNR_UNITS = 2  # sinusoids need about this many times an ideal coder's bits
_RETRY_GROWTH = 3  # each further attempt has this many times the weights for a second of audio
_NEFF_MARGIN = 4  # octaves by which NeFF stays below the sample rate, unless told otherwise
_SINE_FREQUENCIES = 2
_EPOCHS = {"fast": 4, "normal": 16, "best": 80}
_LEAST_STEPS = {"fast": 200, "normal": 600, "best": 3000}
_SPECTRUM_STEPS = {"fast": 10, "normal": 40, "best": 200}
_FULL_STEPS_WIDTH = 256  # a wider `neff-sine` takes fewer steps, to keep its time in bounds


@dataclass(frozen=True)
class Plan:
    layout: Layout
    recipe: Recipe
    from_spectrum: bool
    listening: bool


def make_plan(task: Task, attempt: int, progress: Callable[[float], None]) -> tuple[Plan, Needs]:
    """Later attempts are for a fit that missed: they give each second of audio more weights."""
    source, options = task.recording.source, task.options
    layout = draft_layout(source, options, attempt)
    bits = None if task.room is None else 8 * task.room(layout.chunk_count)
    needs = measure_needs(
        task.recording, layout, options.for_listening, bits, options.snr, progress
    )
    if options.architecture is None:
        if layout.periodic:
            top = min(max(needs.top_bin, 1) * _RETRY_GROWTH**attempt, max(layout.span // 2, 1))
            shape = replace(layout.architecture, harmonics=Harmonics(top, 5, 3))
        else:
            sounding = max(1, layout.segment_count * (needs.bits > 0).mean())
            busiest = min(needs.busiest, _BUSIEST * needs.bits.sum() / sounding)
            busiest *= (_SNR_UNITS if bits is None else 1) * _RETRY_GROWTH**attempt
            shape = replace(layout.architecture, width=_units(busiest, layout))
        layout = replace(layout, architecture=shape)
    return plan_of(layout, options), needs


def plan_of(layout: Layout, options: EncodeOptions) -> Plan:
    shape, effort = layout.architecture, options.effort
    if options.architecture is None:
        steps = round(_SPECTRUM_STEPS[effort] * min(1, _FULL_STEPS_WIDTH / shape.width))
        recipe = from_spectrum(shape, max(steps, _SPECTRUM_STEPS["fast"]), layout.span)
    else:
        batch = min(max(layout.span // 8, 64), 2048)
        steps = max(_LEAST_STEPS[effort], _EPOCHS[effort] * layout.span // batch)
        recipe = tuned(shape, steps, batch, layout.span)
    return Plan(layout, recipe, options.architecture is None, options.for_listening)


def draft_layout(source: Source, options: EncodeOptions, attempt: int = 0) -> Layout:
    """The layout, as far as it is known without reading the audio."""
    kbps = options.bitrate or (options.snr or 0) * source.channels * source.rate / 20_000
    if options.architecture is not None:
        shape = Architecture.parse(options.model, options.architecture)
        shape.check_size(source.channels)
        hop = _hop_for(shape, source, options.bitrate, attempt)
        octaves = max(hop.bit_length() - _NEFF_MARGIN, 1)
        if shape.encoding == "neff" and not shape.frequencies and octaves < shape.frequency_count:
            shape = replace(shape, frequencies=octaves)
        return _lay_out(
            source, shape, hop, min(hop // _RANDOM_OVERLAP, _MOST_RANDOM_OVERLAP), False
        )
    seconds, hops_to_overlap = _SEGMENTS[options.model]
    hop = _even_hop(source, min(max(seconds * source.rate, _LEAST_HOP), _MOST_HOP))
    shape, overlap = Architecture.published(options.model), hop // hops_to_overlap
    if options.model == "fourier-kan":
        pyramid = Harmonics(max((hop + overlap) // 2, 1), 5, 3)
        shape = replace(shape, width=source.channels, depth=2, harmonics=pyramid)
        return _lay_out(source, shape, hop, overlap, True)
    shape = replace(shape, width=_MOST_UNITS, depth=1, frequencies=_SINE_FREQUENCIES, omega=1.0)
    layout = _lay_out(source, shape, hop, overlap, False)
    width = _units(1500 * kbps * hop / source.rate, layout)
    return replace(layout, architecture=replace(shape, width=width))


def _units(bits: float, layout: Layout) -> int:
    most = min(2 * layout.span * layout.source.channels, _MOST_UNITS)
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


def _lay_out(source: Source, shape: Architecture, hop: int, overlap: int, periodic: bool) -> Layout:
    count = -(-source.frames // hop)
    most = max(1, min(_CHUNK_FRAMES // hop, most_chunk_segments(shape, source.channels)))
    even = -(-count // -(-count // most))
    return Layout(source, shape, draw_cycles(shape), hop, overlap * (count > 1), periodic, even)
