"""The `architecture` option: which of the papers' networks to fit.

Bitstreams store it as the same text, so its names, defaults and limits are part of the format.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

from neaf.spec.errors import OptionError

MAX_WEIGHTS = 1 << 21
CLASSES = 256  # of a softmax head, for each channel
SPLINE_FEATURES = 9  # of a B-spline edge: SiLU and eight cubic B-splines

ACTIVATIONS = (
    *("gabor-wavelet", "quadratic", "multi-quadratic", "exp-sin", "sigmoid", "softplus", "tanh"),
    *("elu", "silu", "prelu", "relu", "gaussian", "laplacian", "super-gaussian", "sine"),
    "incode-sine",
)
_CHOICES = {
    "encoding": ("identity", "neff", "rff"),
    "head": ("linear", "mu-law", "a-law"),
    "activation": ACTIVATIONS,
    "init": ("sitzmann", "kaiming", "xavier", "elu"),
    "basis": ("fourier", "b-spline"),
}
_RANGES = {
    "width": (int, 1, 2048),
    "depth": (int, 1, 8),
    "frequencies": (int, 1, 256),
    "sigma": (float, 1e-3, 1e6),
    "omega": (float, 1e-3, 1e6),
    "first_omega": (float, 1e-3, 1e6),
    "a": (float, 1e-3, 1e3),
    "b": (float, 1e-3, 1e3),
    "segment": (float, 1e-3, 600),
}
_SHARED = ("encoding", "frequencies", "sigma", "head", "width", "depth", "segment")
_NAMES = {
    "neff-sine": (*_SHARED, "activation", "omega", "first_omega", "a", "b", "init"),
    "fourier-kan": (*_SHARED, "basis", "harmonics"),
}


class Harmonics(NamedTuple):
    """The frequency pyramid: the highest harmonic in each layer of a Fourier-KAN."""

    first: int
    hidden: int
    last: int

    def __str__(self) -> str:
        return ":".join(map(str, self))


_MAX_HARMONICS = Harmonics(1 << 15, 32, 32)


@dataclass(frozen=True)
class Architecture:
    """A network. What the text leaves out is as in the paper; None follows from other fields."""

    model: str
    width: int
    depth: int  # hidden layers
    encoding: str
    frequencies: int | None = None
    sigma: float = 100.0
    head: str = "linear"
    segment: float | None = None  # seconds of audio for each network
    activation: str = "sine"
    omega: float = 30.0
    first_omega: float | None = None
    a: float | None = None
    b: float | None = None
    init: str | None = None
    basis: str = "fourier"
    harmonics: Harmonics | None = None

    @classmethod
    def published(cls, model: str) -> Self:
        if model not in _NAMES:
            raise OptionError(f"{model} takes no architecture; {' and '.join(_NAMES)} do")
        if model == "neff-sine":
            return cls(model, width=256, depth=5, encoding="neff")
        return cls(model, width=64, depth=4, encoding="identity")

    @classmethod
    def parse(cls, model: str, text: str) -> Self:
        """Read `name=value,name=value`, or `paper` for the published network."""
        published = cls.published(model)
        if not isinstance(text, str):
            raise OptionError(f"architecture must be text such as 'width=32,depth=3', not {text!r}")
        given: dict[str, Any] = {}
        for item in filter(None, (item.strip() for item in text.lower().split(","))):
            if item == "paper":
                continue
            name, _, value = (part.strip() for part in item.partition("="))
            if name not in _NAMES[model]:
                known = ", ".join(_NAMES[model])
                raise OptionError(f"architecture of {model} has no {name!r}; it has {known}")
            if name in given:
                raise OptionError(f"architecture gives {name} twice")
            given[name] = _read(name, value)
        architecture = replace(published, **given)
        if architecture.encoding != "identity" and architecture.pyramid.first > _MAX_HARMONICS.last:
            raise OptionError(f"after an encoding, harmonics are at most {_MAX_HARMONICS.last}")
        architecture.check_size(channels=1)
        return architecture

    def __str__(self) -> str:
        published = self.published(self.model)
        pairs = ((field.name, getattr(self, field.name)) for field in fields(self))
        return ",".join(f"{k}={v}" for k, v in pairs if v != getattr(published, k))

    @property
    def frequency_count(self) -> int:
        return self.frequencies or (12 if self.encoding == "neff" else 32)

    @property
    def pyramid(self) -> Harmonics:
        return self.harmonics or Harmonics(1024 if self.encoding == "identity" else 16, 5, 3)

    @property
    def starts_with_series(self) -> bool:
        """Whether the first layer is a Fourier series in time alone."""
        return (self.model, self.basis, self.encoding) == ("fourier-kan", "fourier", "identity")

    def layer_sizes(self, channels: int) -> list[tuple[int, int, int]]:
        """Each layer's inputs, its features for each input, and its outputs."""
        waves = 2 * self.frequency_count
        first = {"identity": 1, "neff": waves + 1, "rff": waves}[self.encoding]
        last = channels * (1 if self.head == "linear" else CLASSES)
        hidden = [self.width] * self.depth
        if self.model == "neff-sine":
            features = [1] + [2 if self.activation == "gabor-wavelet" else 1] * self.depth
        elif self.basis == "b-spline":
            features = [SPLINE_FEATURES] * (self.depth + 1)
        else:
            top, middle, bottom = self.pyramid
            features = [2 * top, *[2 * middle] * (self.depth - 1), 2 * bottom]
        return list(zip([first, *hidden], features, [*hidden, last], strict=True))

    def weight_count(self, channels: int) -> int:
        return sum((i * f + 1) * outputs for i, f, outputs in self.layer_sizes(channels))

    def work(self, channels: int) -> int:
        """The cost of one sample in multiplications, counting 64 for each unit."""
        sizes = self.layer_sizes(channels)
        if self.starts_with_series:  # read from a table
            sizes[0] = 1, 0, self.width
        return sum((i * f + 64) * outputs for i, f, outputs in sizes)

    def check_size(self, channels: int) -> None:
        if (count := self.weight_count(channels)) > MAX_WEIGHTS:
            raise OptionError(f"architecture has {count:,} weights; the limit is {MAX_WEIGHTS:,}")


def _read(name: str, text: str) -> object:
    if name in _CHOICES:
        if text not in _CHOICES[name]:
            choices = ", ".join(_CHOICES[name])
            raise OptionError(f"architecture's {name} must be one of {choices}, not {text!r}")
        return text
    if name == "harmonics":
        if len(parts := text.split(":")) != len(_MAX_HARMONICS):
            raise OptionError(f"architecture's harmonics must be first:hidden:last, not {text!r}")
        limits = zip(parts, _MAX_HARMONICS, strict=True)
        return Harmonics(*(_number(name, part, int, 1, most) for part, most in limits))
    return _number(name, text, *_RANGES[name])


def _number(name: str, text: str, kind: type, least: float, most: float) -> Any:
    try:
        if least <= (value := kind(text)) <= most:
            return value
    except ValueError:
        pass
    noun = "a whole number" if kind is int else "a number"
    raise OptionError(
        f"architecture's {name} must be {noun} from {least:g} to {most:g}, not {text!r}"
    )
