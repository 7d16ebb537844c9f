"""A neural amplitude field: time in, amplitude out."""

from collections.abc import Sequence

from torch import Tensor, nn

from neaf.models.heads import LinearHead, SoftmaxHead
from neaf.models.layers import LinearLayer


class CoordinateNetwork(nn.Module):
    """An encoding, then layers and activations, then a head; one set of weights for each segment.

    Times are float64 (samples,) and shared. Amplitudes are (segments, channels, samples).
    """

    def __init__(
        self, encoding: nn.Module | None, body: Sequence[nn.Module], head: LinearHead | SoftmaxHead
    ) -> None:
        super().__init__()
        self.encoding = encoding
        self.body = nn.Sequential(*body)
        self.head = head
        self.envelope: nn.Module | None = None  # a gain on the amplitudes, which `loss` leaves out

    @property
    def layers(self) -> list[LinearLayer]:
        return [module for module in self.body if isinstance(module, LinearLayer)]

    def encode(self, times: Tensor) -> Tensor:
        """The first layer's input. Without an encoding, that layer takes the times themselves."""
        return self.encoding(times)[None] if self.encoding else times

    def loss(self, times: Tensor, targets: Tensor) -> Tensor:
        """The head's loss at each sample."""
        return self.head.loss(self.body(self.encode(times)), targets)

    def forward(self, times: Tensor) -> Tensor:
        amplitudes: Tensor = self.head(self.body(self.encode(times)))
        return amplitudes * self.envelope(times) if self.envelope else amplitudes
