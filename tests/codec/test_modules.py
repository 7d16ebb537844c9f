"""`load_module` and `fit_module`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from torch import nn

from neaf.codec import BitstreamError, OptionError, decode, fit_module, inspect, load_module
from neaf.models import FourierKanLayer, Rff
from tests.signals import music, snr_db

GOLDEN = Path(__file__).parents[1] / "golden"
RATE = 4000
CLIP = 0.1 * music(0.25, RATE, channels=2)
TIMES = torch.arange(len(CLIP), dtype=torch.float64) / RATE
vectors = pytest.mark.parametrize(
    "path",
    [
        GOLDEN / f"{name}.safetensors"
        for name in (
            *("local-kan/joins", "local-kan-2/short-chunks", "local-kan-2/stereo"),
            *("networks/fourier-kan", "networks/siren-a-law", "networks/activation-incode-sine"),
            *("networks-2/fourier-kan", "networks-2/neff-sine"),
        )
    ],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)


@vectors
@torch.no_grad()
def test_a_loaded_module_gives_the_decoders_audio_at_times_in_any_order(path):
    audio, module = decode(path), load_module(path)
    order = np.random.default_rng(0).permutation(len(audio.samples))
    times = torch.tensor(order / audio.rate)
    np.testing.assert_allclose(module(times), audio.samples[order], rtol=0, atol=1e-4)
    assert torch.equal(module(times.float()), module(times.float().double()))
    assert not module(torch.tensor([-0.001, inspect(path).duration])).any()


@vectors
def test_a_loaded_module_has_derivatives_in_time_and_weights_and_saves(path):
    module, info = load_module(path), inspect(path)
    frames = torch.arange(0, info.frames, 1 + info.frames // 50, dtype=torch.float64)
    times, step = (frames / info.rate).requires_grad_(), 0.02 / info.rate
    module(times).sum().backward()
    with torch.no_grad():
        slopes = (module(times + step) - module(times - step)).sum(1) / (2 * step)
    assert times.grad.isfinite().all()
    assert snr_db(slopes[1:], times.grad[1:].numpy()) > 30
    reached = (p for p in module.pieces if p.start <= frames[1] < p.stop)
    assert all(weight.grad.any() for weight in next(reached).parameters())

    saved, other = load(save(module.state_dict())), load_module(path)
    for weight in other.parameters():
        weight.data.zero_()
    other.load_state_dict(saved)
    assert torch.equal(other(times), module(times))


def test_a_damaged_file_gives_no_module():
    with pytest.raises(BitstreamError):
        load_module((GOLDEN / "networks/neff-sine.safetensors").read_bytes()[:-1])


@pytest.mark.parametrize(
    ("model", "text"), [("neff-sine", "segment=0.05"), ("fourier-kan", "harmonics=256:3:2")]
)
def test_a_fits_losses_are_the_mean_squared_error_of_its_module(model, text):
    fit = fit_module(CLIP, RATE, model=model, architecture=f"width=12,depth=2,{text}", epochs=20)
    fitted = fit.module(TIMES).detach().numpy()
    assert snr_db(CLIP, fitted) > 6
    assert len(fit.losses) == 20
    assert fit.losses[-1] == pytest.approx(np.square(CLIP - fitted).mean(), rel=0.5)


def test_the_seed_and_the_rate_decide_the_fit():
    def losses(**options):
        return fit_module(CLIP, RATE, architecture="width=4,depth=1", epochs=1, **options).losses

    assert losses() == losses(seed=0)
    assert losses(lr=1e-5) != losses() != losses(seed=1)


class Own(nn.Module):
    """With weights that are scalar, complex, frozen and unused."""

    def __init__(self):
        super().__init__()
        self.encoding, self.layer = Rff(torch.arange(4.0, 2000, 4)), nn.Linear(998, 2)
        self.gain = nn.Parameter(torch.tensor(1 + 0j))
        self.unused = FourierKanLayer(1, 1, 1)
        self.layer.weight.data *= 0.01
        self.layer.bias.requires_grad_(False).zero_()

    def forward(self, seconds):
        return self.layer(self.encoding(seconds).T) * self.gain.real


def test_the_users_module_is_fitted_in_place():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        own = Own()
    state = torch.get_rng_state()
    fit = fit_module(CLIP, RATE, module=own, epochs=10, lr=1e-4)
    assert torch.equal(torch.get_rng_state(), state)
    assert snr_db(CLIP, own(TIMES).detach().numpy()) > 8
    assert torch.equal(fit.module(TIMES), fit.module(TIMES.float()))
    assert not own.layer.bias.any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"epochs": 0}, "epochs"),
        ({"lr": float("nan")}, "lr"),
        ({"seed": -1}, "seed"),
        ({"model": "local-kan"}, "load_module"),
        ({"model": "siren"}, "must be one of"),
        ({"module": nn.ReLU()}, "with weights"),
        ({"module": nn.Linear(1, 2)}, r"seconds shaped \(n,\)"),
        ({"module": nn.PReLU()}, r"it gave \(11, 1\)"),
        ({"module": nn.PReLU(), "architecture": "paper"}, "not both"),
    ],
)
def test_a_bad_fit_is_refused_with_its_cause(options, cause):
    with pytest.raises(OptionError, match=cause):
        fit_module(CLIP, RATE, **options)
