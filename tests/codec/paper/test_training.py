"""The one fitting loop, its optimiser and its recipes."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from neaf.codec import EncodeOptions
from neaf.codec.audio.arrays import array_recording
from neaf.codec.paper.encoder import recipes
from neaf.codec.paper.encoder.batch import SegmentBatch
from neaf.codec.paper.encoder.compress import BatchTarget, Compressor
from neaf.codec.paper.encoder.initialisation import draw_cycles, initialise
from neaf.codec.paper.encoder.plan import draft_segmentation, plan_of
from neaf.codec.paper.encoder.rounding import Rounding
from neaf.codec.paper.encoder.soap import Soap, batched_iteration
from neaf.codec.paper.encoder.training import Training, TrainingSet
from neaf.codec.paper.format.network import build
from neaf.codec.runtime.adam import Adam
from neaf.spec.architecture import Architecture
from tests.signals import music, snr_db

FRAMES = 1024
SMALL = Architecture.parse("neff-sine", "width=16,depth=2,frequencies=7")


def training(shape, recipe, segments=1, device="cpu", max_activations=1 << 20):
    generator = torch.Generator().manual_seed(0)
    network = build(shape, draw_cycles(shape), segments, 1)
    initialise(network, shape, recipe.gains, generator)
    audio = torch.tensor(music(1)[: segments * FRAMES], device=device).view(segments, 1, FRAMES)
    times = torch.linspace(-1, 1, FRAMES, dtype=torch.float64, device=device)
    examples = TrainingSet(times, audio, torch.ones_like(audio))
    return Training(network.to(device), examples, recipe, generator, max_activations)


def snrs(fit):
    fit.run()
    outputs = fit.network(fit.examples.times).detach().cpu()
    return [
        snr_db(x.numpy(), y.numpy())
        for x, y in zip(fit.examples.targets.cpu(), outputs, strict=True)
    ]


@pytest.mark.parametrize("optimiser", [Adam, partial(Soap, rotate=False)])
def test_adam_and_soap_without_rotation_are_torchs_adam(optimiser):
    gradients = torch.randn(30, 2, 3, 4, generator=torch.Generator().manual_seed(0))
    ours, theirs = torch.zeros(2, 3, 4), torch.zeros(2, 3, 4)
    state, adam = optimiser(ours, (0.9, 0.999)), torch.optim.Adam([theirs], 0.1, eps=1e-15)
    for gradient in gradients:
        ours -= 0.1 * state.direction(gradient)
        theirs.grad = gradient
        adam.step()
    torch.testing.assert_close(ours, theirs)


def test_soap_keeps_segments_apart():
    gradients = torch.randn(45, 2, 5, 5, generator=torch.Generator().manual_seed(0))
    together, alone = (Soap(like, (0.9, 0.99), True) for like in (gradients[0], gradients[0, :1]))
    for gradient in gradients:
        expected = alone.direction(gradient[:1])
        torch.testing.assert_close(together.direction(gradient)[:1], expected, atol=1e-2, rtol=0)


def test_the_tuned_recipe_beats_adam_and_the_papers_recipe_in_the_same_steps():
    tuned = recipes.tuned(SMALL, 250, 256, FRAMES)
    rivals = replace(tuned, rotate=False), recipes.published(250)
    assert snrs(training(SMALL, tuned))[0] > max(snrs(training(SMALL, r))[0] for r in rivals)


def test_the_papers_rate_falls_along_a_cosine_to_a_hundredth():
    recipe = recipes.published(1000)
    rates = [recipe.rate_at(step) for step in (1, 501, 1000)]
    assert rates == pytest.approx([1e-4, 5.05e-5, 1e-6], rel=1e-3)


@pytest.mark.parametrize("damage", [float("nan"), 100.0])
def test_a_segment_that_diverges_recovers_and_leaves_the_others_alone(damage):
    fit = training(SMALL, recipes.tuned(SMALL, 250, 256, FRAMES), segments=2)
    fit.run(until=110)
    for parameter in fit.parameters:
        parameter.data[0] *= damage
    fit.run()
    assert fit.rate_scale[0] < 1 == fit.rate_scale[1]
    outputs = fit.network(fit.examples.times).detach()
    assert snr_db(fit.examples.targets[0].numpy(), outputs[0].numpy()) > 15


@pytest.mark.parametrize(("rise", "rate_scale"), [(3, 1), (10, 0.5)])
def test_only_a_large_rise_of_the_loss_slows_the_fit(rise, rate_scale):
    fit = training(SMALL, replace(recipes.tuned(SMALL, 50, FRAMES, FRAMES), learning_rate=0))
    fit.run(until=25)
    fit.examples.weights.mul_(rise)
    fit.run()
    assert fit.rate_scale == rate_scale


def test_the_loop_runs_on_one_thread_and_gives_the_others_back(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    fit, during = training(SMALL, recipes.published(2)), []
    fit.run(after_step=lambda share: during.append(torch.get_num_threads()))
    assert during == [1, 1]
    assert torch.get_num_threads() == 2


def test_a_lower_activation_limit_only_splits_the_work():
    recipe = recipes.published(5)
    whole, split = (
        snrs(training(SMALL, recipe, max_activations=max_activations))
        for max_activations in (1 << 20, 1 << 13)
    )
    assert whole == pytest.approx(split, abs=1e-3)


def test_a_large_network_shares_its_pieces_between_cores_and_ends_with_the_same_weights():
    shape = Architecture.published("neff-sine")
    shared, alone = (training(shape, recipes.tuned(shape, 27, 768, FRAMES)) for _ in range(2))
    assert shared.in_threads
    alone.in_threads = False
    for fit in shared, alone:
        fit.run()
    assert all(map(torch.equal, shared.parameters, alone.parameters))


@pytest.mark.parametrize(
    ("model", "text"),
    [
        ("neff-sine", "head=mu-law"),
        ("neff-sine", "encoding=rff,activation=incode-sine"),
        ("neff-sine", "encoding=identity,activation=gabor-wavelet"),
        ("fourier-kan", "harmonics=8:2:2"),
        ("fourier-kan", "encoding=neff,basis=b-spline"),
    ],
)
def test_the_loop_stays_on_its_device_and_reads_nothing_back(model, text):
    """On the meta device, a stray CPU tensor or any reading of a value raises."""
    shape = Architecture.parse(model, f"width=4,depth=1,{text}")
    fit = training(shape, recipes.tuned(shape, 25, 256, FRAMES), segments=2, device="meta")
    fit.run()
    assert fit.step == 25
    assert fit.loss.is_meta


@pytest.mark.gpu
def test_cuda_fits_as_well_as_the_cpu():
    recipe = recipes.tuned(SMALL, 250, 256, FRAMES)
    on_cpu, on_cuda = (snrs(training(SMALL, recipe, device=device)) for device in ("cpu", "cuda"))
    assert on_cuda == pytest.approx(on_cpu, abs=3)


@pytest.mark.parametrize("model", ["fourier-kan", "neff-sine"])
@pytest.mark.parametrize(
    "given",
    [{}, {"tune": "waveform", "effort": "best"}, {"architecture": "width=4,depth=2,segment=0.05"}],
)
def test_the_codecs_start_and_rate_term_stay_on_their_device(model, given, monkeypatch):
    """Only the searches for step sizes, between runs of steps, read from the device."""
    monkeypatch.setattr(SegmentBatch, "errors", lambda *arguments: (1.0, 1.0))
    recording = array_recording(music(0.25, 1000, channels=2), 1000, None)
    options = EncodeOptions(model, bitrate=4, **given)
    plan = plan_of(draft_segmentation(recording.source, options), options)
    batch = SegmentBatch(recording, plan, range(1), "meta")
    assert len(batch.live) > 1
    compressor = Compressor(batch, plan, BatchTarget(size=100), 1 << 27, lambda share: None)
    quantiser = compressor.quantiser
    quantiser.measure(compressor.generator)
    rounding = Rounding.at(quantiser, 0)
    quantiser.step_sizes, compressor.training.constraint = rounding.step_sizes, quantiser
    quantiser.drop_units(rounding.values)
    quantiser.drop_zeros(rounding.values)
    compressor.training.run(until=1)
    quantiser.settle(0.1)
    assert quantiser.outputs(quantiser.weights).is_meta
    assert not plan.segmentation.ordered or rounding.in_order()[1][0].is_meta


def test_the_batched_iteration_is_qrs_and_stays_orthonormal_at_any_rank():
    rows = torch.randn(3, 16, 40, generator=torch.Generator().manual_seed(0))
    rows[1, :, 2:], rows[2] = 0, 0
    covariance, start = rows @ rows.mT, torch.eye(16).repeat(3, 1, 1)
    basis = batched_iteration(covariance, start)
    torch.testing.assert_close(basis.mT @ basis, start, atol=1e-3, rtol=0)
    overlap = basis[0].T @ torch.linalg.qr(covariance[0]).Q
    torch.testing.assert_close(overlap.abs(), start[0], atol=1e-3, rtol=0)


def test_a_gradient_in_a_new_direction_does_not_blow_the_weights_up():
    """With gradients of low rank, most directions of a new basis have seen no variance."""
    random = torch.Generator().manual_seed(0)
    soap = Soap(torch.zeros(1, 8, 8), (0.95, 0.99), True)
    for step in range(90):
        gradient, size = torch.zeros(1, 8, 8), step // 10 + 1
        gradient[0, :size, :size] = size**3 * torch.randn(1, generator=random)
        assert soap.direction(gradient).norm() < 1000
