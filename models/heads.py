"""Output heads: what the last layer's outputs (segments, outputs, samples) mean, and their loss."""

import math

import torch
from torch import Tensor, nn

COMPANDING = 255.0  # the poster's value for both mu and A


def mu_law(x: Tensor) -> Tensor:
    return x.sign() * (COMPANDING * x.abs()).log1p() / math.log1p(COMPANDING)


def inverse_mu_law(y: Tensor) -> Tensor:
    return y.sign() * (y.abs() * math.log1p(COMPANDING)).expm1() / COMPANDING


def a_law(x: Tensor) -> Tensor:
    scaled = COMPANDING * x.abs()
    return x.sign() * torch.where(scaled < 1, scaled, 1 + scaled.log()) / (1 + math.log(COMPANDING))


def inverse_a_law(y: Tensor) -> Tensor:
    scaled = y.abs() * (1 + math.log(COMPANDING))
    return y.sign() * torch.where(scaled < 1, scaled, (scaled - 1).exp()) / COMPANDING


_LAWS = {"mu-law": (mu_law, inverse_mu_law), "a-law": (a_law, inverse_a_law)}


class LinearHead(nn.Module):
    """The outputs are the amplitudes, fitted by least squares."""

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square()


class SoftmaxHead(nn.Module):
    """The outputs are scores for classes of companded amplitude, fitted by cross-entropy.

    The amplitude is the mean under the softmax. The likeliest class would jump at a near tie, so
    that two machines could decode one file differently.
    """

    levels: Tensor

    def __init__(self, law: str, classes: int) -> None:
        super().__init__()
        self.compress, expand = _LAWS[law]
        self.classes = classes
        self.register_buffer("levels", expand(torch.linspace(-1, 1, classes)))

    def forward(self, outputs: Tensor) -> Tensor:
        return self.levels @ torch.unflatten(outputs, 1, (-1, self.classes)).softmax(2)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        wanted = ((self.compress(targets.clamp(-1, 1)) + 1) * (self.classes - 1) / 2).round()
        scores = torch.unflatten(outputs, 1, (-1, self.classes)).log_softmax(2)
        return -scores.gather(2, wanted.long()[:, :, None])[:, :, 0]
