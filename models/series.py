"""A long Fourier series at any angles, as a non-uniform FFT.

An inverse FFT tabulates the series and a Kaiser window interpolates the table, so a value costs
the same however many harmonics there are.
"""

import math

import numpy as np
import torch
from numpy.polynomial import polynomial
from torch import Tensor, nn

_TAPS = 8  # table entries behind each value: enough for float32's precision
_KAISER_BETA = 2.3 * _TAPS  # the best window for a table with twice the necessary entries
_DEGREE = 10


def _window_polynomials() -> np.ndarray:
    """For each tap, the window as a polynomial of the place between two entries, from -1 to 1.
    Unlike the formula, it has a finite derivative at the entries themselves."""
    places = np.cos(np.pi * (np.arange(4 * _DEGREE) + 0.5) / (4 * _DEGREE))
    distances = np.arange(1 - _TAPS // 2, 1 + _TAPS // 2) - (places[:, None] + 1) / 2
    windows = np.i0(_KAISER_BETA * np.sqrt(1 - (distances / (_TAPS / 2)) ** 2))
    return np.asarray(polynomial.polyfit(places, windows, _DEGREE))


_POLYNOMIALS = _window_polynomials()


class FourierSeries(nn.Module):
    """The sum over k from 0 to `harmonics` of cosines[k] cos(k x) + sines[k] sin(k x)."""

    correction: Tensor
    polynomials: Tensor

    def __init__(self, harmonics: int) -> None:
        super().__init__()
        self.entries = 1 << (4 * harmonics - 1).bit_length()
        orders = np.arange(1 + harmonics)
        root = np.sqrt(_KAISER_BETA**2 - (math.pi * _TAPS * orders / self.entries) ** 2)
        correction = root / (_TAPS * np.sinh(root))  # undoes the window's frequency response
        correction[1:] /= 2
        for name, values in ("correction", correction), ("polynomials", _POLYNOMIALS):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def forward(self, cosines: Tensor, sines: Tensor, x: Tensor) -> Tensor:
        """Coefficients are (groups, series, 1 + harmonics). `x` is float64 (groups, samples),
        and the result (groups, series, samples)."""
        spectrum = torch.complex(cosines * self.correction, sines * -self.correction)
        table: Tensor = torch.fft.irfft(spectrum, self.entries, norm="forward")
        place = x * (self.entries / math.tau)
        below = place.detach().floor()
        between = (2 * (place - below) - 1).to(table.dtype)
        powers = [torch.ones_like(between)]
        for _ in range(_DEGREE):
            powers.append(powers[-1] * between)
        window = torch.stack(powers).flatten(1).T @ self.polynomials  # (groups * samples, taps)
        offsets = torch.arange(1 - _TAPS // 2, 1 + _TAPS // 2, device=x.device)
        taps = (below.long()[..., None] + offsets) & (self.entries - 1)
        if table.shape[1] <= _TAPS:
            near = table.gather(2, taps.flatten(1)[:, None].expand(-1, table.shape[1], -1))
            return torch.sum(near.unflatten(2, (-1, _TAPS)) * window.view(len(x), 1, -1, _TAPS), 3)
        # With many series, whole rows are quicker to fetch than single entries.
        taps += self.entries * torch.arange(len(x), device=x.device)[:, None, None]
        rows = table.mT.flatten(0, 1).contiguous().index_select(0, taps.flatten())
        values = torch.bmm(window[:, None], rows.unflatten(0, (-1, _TAPS)))
        return values.view(*x.shape, -1).mT.contiguous()
