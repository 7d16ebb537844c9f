from functools import partial

import numpy as np
import pytest
from torch.utils.data import DataLoader

from neaf.codec import decode
from tests.clips import long_bitstream


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_loaders_workers_decode_what_their_parent_does(method):
    crop = partial(decode, rate=16_000, start=8, frames=16_000, channels=1)
    data = bytes(long_bitstream())
    expected = crop(data).samples  # so that threads and kernels have run before a fork
    loader = DataLoader(
        [data], None, num_workers=1, collate_fn=crop, multiprocessing_context=method, timeout=120
    )
    [audio] = loader
    assert np.array_equal(audio.samples, expected)
