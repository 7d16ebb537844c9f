"""The networks of both papers, against their formulas."""

import math

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline

from neaf import models
from neaf.codec.paper.encoder.initialisation import Gains, draw_cycles, initialise
from neaf.codec.paper.format.fast_sine import FastSine
from neaf.codec.paper.format.network import build
from neaf.models import heads, product
from neaf.models.activations import activation
from neaf.models.encodings import Identity, Neff, Rff
from neaf.models.kan import FourierKanLayer, fourier_features
from neaf.models.layers import FourierLayer, SeriesLayer, SplineLayer
from neaf.spec.architecture import ACTIVATIONS, Architecture
from neaf.spec.errors import OptionError

A, B, OMEGA = 0.7, 1.9, 4.0
FORMULAS = {
    "quadratic": lambda x: 1 / (1 + (A * x) ** 2),
    "multi-quadratic": lambda x: 1 / np.sqrt(1 + (A * x) ** 2),
    "exp-sin": lambda x: np.exp(-np.sin(A * x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.log(1 + np.exp(A * x)) / A,
    "tanh": lambda x: (np.exp(x) - np.exp(-x)) / (np.exp(x) + np.exp(-x)),
    "elu": lambda x: np.where(x > 0, x, A * np.exp(x) - A),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "prelu": lambda x: np.where(x > 0, x, A * x),
    "relu": lambda x: np.maximum(0, x),
    "gaussian": lambda x: np.exp(-(x**2) / (2 * A**2)),
    "laplacian": lambda x: np.exp(-np.abs(x) / A),
    "super-gaussian": lambda x: np.exp(-(x**2) / (2 * A**2)) ** B,
    "sine": lambda x: np.sin(OMEGA * x),
    "incode-sine": lambda x: np.exp(0.1) * np.sin(np.exp(0.2) * OMEGA * x + 0.3) + 0.4,
    "gabor-wavelet": lambda x: np.exp(1j * np.exp(0.1) * A * x - (np.exp(0.2) * B * x) ** 2),
}


def seeded(*shape, dtype=torch.float32):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found.detach(), expected, atol=tolerance)


def network(model, text, channels=1):
    shape = Architecture.parse(model, text)
    result = build(shape, draw_cycles(shape), 1, channels)
    initialise(result, shape, Gains(), torch.Generator().manual_seed(0))
    return result


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_follows_its_formula(name):
    module, x = activation(name, OMEGA, A, B), torch.linspace(-3, 3, 61)[None, None]
    for shape in module.parameters():
        shape.data += torch.tensor([0.1, 0.2, 0.3, 0.4])[: shape.shape[2]]
    expected = FORMULAS[name](x.double().numpy())
    if np.iscomplexobj(expected):
        expected = np.concatenate([expected.real, expected.imag], 1)
    close(module(x), expected)


def test_the_fast_sine_and_its_gradient_are_torchs():
    x = (10 * seeded(3, 5, 101)).mT.requires_grad_()
    sines = FastSine(3.0)(x)
    close(sines, (3 * x.detach()).sin())
    close(torch.autograd.grad(sines.sum(), x)[0], 3 * (3 * x.detach()).cos(), 1e-4)


def test_encodings_follow_their_formulas_at_the_highest_frequencies():
    t = np.linspace(-1, 1, 1009)
    close(Identity()(torch.tensor(t)), t[None])
    phases = np.pi * 2.0 ** np.arange(20)[:, None] * t
    close(Neff(20)(torch.tensor(t)), np.vstack([t, np.cos(phases), np.sin(phases)]))
    cycles = draw_cycles(Architecture.parse("neff-sine", "encoding=rff,frequencies=256,sigma=1e4"))
    assert cycles.std() == pytest.approx(1e4, rel=0.1)
    phases = 2 * np.pi * cycles.astype("f8")[:, None] * t
    close(Rff(torch.tensor(cycles))(torch.tensor(t)), np.vstack([np.cos(phases), np.sin(phases)]))


def edge_sums(weight, bias, x):
    """The paper's equation 5, for x of (inputs, samples)."""
    a, b = np.moveaxis(weight.detach().double().numpy().reshape(len(weight), -1, 2, len(x)), 2, 0)
    angles = np.arange(1, a.shape[1] + 1)[:, None, None] * x.double().numpy()
    sums = np.einsum("oki,kis->os", a, np.cos(angles)) + np.einsum("oki,kis->os", b, np.sin(angles))
    return sums + bias.detach().numpy()[:, None]


def test_fourier_kan_layers_sum_their_edges():
    x, plain = seeded(3, 50), FourierKanLayer(3, 4, 5, generator=torch.Generator().manual_seed(0))
    close(plain(x.T).T, edge_sums(plain.weight, plain.bias, x))
    batched = FourierLayer(2, 3, 10, 4)
    batched.weight.data = seeded(2, 4, 31)
    for found, weight in zip(batched(x[None]), batched.weight, strict=True):
        close(found, edge_sums(weight[:, 1:], weight[:, 0], x), 1e-4)


def test_harmonics_have_the_right_gradient():
    x = seeded(4, 2, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: fourier_features(x, 5), x)


@pytest.mark.parametrize("harmonics", [1, 3, 700, 1024])
def test_the_tabulated_series_equals_the_direct_sum(harmonics):
    layer, t = SeriesLayer(2, 1, 2 * harmonics, 3), 3 * seeded(200, dtype=torch.float64)
    layer.weight.data = seeded(*layer.weight.shape) / math.sqrt(harmonics)
    for found, weight in zip(layer(t), layer.weight, strict=True):
        close(found, edge_sums(weight[:, 1:], weight[:, 0], t[None]))


@pytest.mark.parametrize("kind", ["LinearLayer", "FourierLayer", "SplineLayer", "SeriesLayer"])
def test_a_bare_layer_passes_signal_and_gradient(kind):
    features = {"LinearLayer": 1, "SplineLayer": 9}.get(kind, 6)
    first, last = getattr(models, kind)(1, 1, features, 16), models.LinearLayer(1, 16, 1, 1)
    encoding = None if kind == "SeriesLayer" else models.Identity()
    field = models.CoordinateNetwork(encoding, [first, models.Sine(1), last], models.LinearHead())
    times = torch.linspace(-1, 1, 50, dtype=torch.float64)
    field.loss(times, (3 * times).sin().float()).sum().backward()
    assert all(layer.weight.grad[..., 1:].any(2).all() for layer in field.layers)


def test_spline_edges_are_silu_and_cubic_b_splines():
    x = torch.linspace(-1, 1, 41)
    features = SplineLayer(1, 1, 9, 1).expand(x[None, None])[0]
    close(features[0], x * x.sigmoid())
    close(features[1:].T, BSpline.design_matrix(x, np.arange(-3, 9) / 2.5 - 1, 3).toarray())


@pytest.mark.parametrize(
    ("compress", "expand", "at_a_tenth"),
    [
        (heads.mu_law, heads.inverse_mu_law, math.log(1 + 25.5) / math.log(256)),
        (heads.a_law, heads.inverse_a_law, (1 + math.log(25.5)) / (1 + math.log(255))),
    ],
)
def test_companding_follows_its_law_and_inverts(compress, expand, at_a_tenth):
    close(compress(torch.tensor([-1, -0.1, 0, 0.1, 1])), [-1, -at_a_tenth, 0, at_a_tenth, 1])
    x = torch.linspace(-1, 1, 2001)
    close(expand(compress(x)), x)


@pytest.mark.parametrize("law", ["mu-law", "a-law"])
def test_a_softmax_head_is_cross_entropy_over_companded_classes(law):
    head, classes = heads.SoftmaxHead(law, 256), torch.tensor([[0, 100, 255], [128, 7, 200]])
    scores = seeded(1, 2, 256, 3)
    expected = torch.nn.functional.cross_entropy(scores[0], classes, reduction="none")
    close(head.loss(scores.flatten(1, 2), head.levels[classes][None])[0], expected)
    certain = scores.scatter(2, classes[None, :, None], 50.0)
    close(head(certain.flatten(1, 2))[0], head.levels[classes])


@pytest.mark.parametrize(
    ("model", "text", "deviations"),
    [
        ("neff-sine", "paper", (1 / 25 / 3**0.5, (2 / 256) ** 0.5 / 30)),
        ("neff-sine", "activation=relu", ((2 / 25) ** 0.5, (2 / 256) ** 0.5)),
        ("neff-sine", "activation=tanh", ((2 / 281) ** 0.5, (1 / 256) ** 0.5)),
        ("neff-sine", "activation=elu", ((1.55 / 25) ** 0.5, (1.55 / 256) ** 0.5)),
        ("neff-sine", "init=xavier", ((2 / 281) ** 0.5, (1 / 256) ** 0.5)),
        ("fourier-kan", "paper", (1024**-0.5, (5 * 64) ** -0.5)),
    ],
)
def test_first_weights_have_the_papers_spread(model, text, deviations):
    found = [layer.weight[..., 1:].std().item() for layer in network(model, text).layers[:2]]
    assert found == pytest.approx(deviations, rel=0.03)


@pytest.mark.parametrize(("model", "count"), [("neff-sine", 270_081), ("fourier-kan", 254_593)])
def test_the_published_networks_have_the_published_sizes(model, count):
    assert sum(weight.numel() for weight in network(model, "paper").parameters()) == count
    assert Architecture.published(model).weight_count(1) == count


def test_an_architecture_survives_its_own_text():
    shape = Architecture.parse("neff-sine", " Width=8, activation=gaussian ,a=.25,segment=1e-3,")
    assert (shape.width, shape.a) == (8, 0.25)
    assert Architecture.parse("neff-sine", str(shape)) == shape


@pytest.mark.parametrize(
    ("model", "text", "cause"),
    [
        ("local-kan", "width=8", "takes no architecture"),
        ("neff-sine", "widht=8", "no 'widht'"),
        ("neff-sine", "harmonics=8:5:3", "no 'harmonics'"),
        ("neff-sine", "width=8,width=9", "twice"),
        ("neff-sine", "width=0", "from 1 to 2048"),
        ("neff-sine", "depth=2.5", "whole number"),
        ("neff-sine", "omega=nan", "a number"),
        ("neff-sine", "activation=swish", "one of"),
        ("neff-sine", "width=2048", "the limit is 2,097,152"),
        ("neff-sine", {"width": 8}, "must be text"),
        ("fourier-kan", "harmonics=8", "first:hidden:last"),
        ("fourier-kan", "encoding=rff,harmonics=64:5:3", "at most 32"),
    ],
)
def test_a_bad_architecture_is_refused_with_its_cause(model, text, cause):
    with pytest.raises(OptionError, match=cause):
        Architecture.parse(model, text)


def test_a_wide_layers_shortcut_keeps_its_values_exact_and_its_gradient_close(monkeypatch):
    weight, features = seeded(2, 64, 65).requires_grad_(), seeded(2, 64, 30).requires_grad_()
    results = []
    for native in False, True:
        monkeypatch.setattr(product, "_HAS_BFLOAT16", native)
        outputs = product.affine(weight, features, rough=True)
        results.append((outputs, *torch.autograd.grad(outputs.sin().sum(), (weight, features))))
    assert torch.equal(results[0][0], results[1][0])
    for exact, rough in list(zip(*results, strict=True))[1:]:
        assert 0 < (rough - exact).norm() < 0.01 * exact.norm()
