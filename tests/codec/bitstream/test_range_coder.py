import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from neaf.codec.bitstream import range_coder as rc

LARGEST = 2**rc.MAX_INTEGER_BITS - 1


def read_integers(data, count):
    values = np.zeros(count, np.int64)
    rc.code_integers(rc.reader(data), rc.new_contexts(1)[0], values)
    return values


@given(st.lists(st.integers(-LARGEST, LARGEST) | st.integers(-9, 9), max_size=300))
def test_integers_come_back(values):
    stream = rc.writer(16 * len(values))
    rc.code_integers(stream, rc.new_contexts(1)[0], np.array(values, np.int64))
    assert read_integers(rc.finish(stream), len(values)).tolist() == values


@given(st.binary(max_size=40) | st.just(b"\xff" * 200))
def test_any_bytes_give_bounded_integers(data):
    assert np.abs(read_integers(data, 100)).max() < 2 * LARGEST


def test_symbols_cost_their_entropy():
    table = np.array([0, 60_000, 65_000, 65_535, rc.TOTAL], np.int32)
    shares = np.diff(table) / rc.TOTAL
    symbols = np.random.default_rng(0).choice(4, 20_000, p=shares).tolist()
    stream = rc.writer(10_000)
    for symbol in symbols:
        rc.code_symbol(stream, table, symbol)
    data = rc.finish(stream)
    assert len(data) <= -np.log2(shares[symbols]).sum() / 8 + 2
    stream = rc.reader(data)
    assert [rc.code_symbol(stream, table, 0) for _ in symbols] == symbols
