from neaf.spec.wire.schemas import MAX_LISTED_GAPS, read_gaps, write_gaps


def test_a_header_with_too_many_gaps_still_covers_them_all():
    gaps = [(10.0 * n, 10.0 * n + 1) for n in range(4000)]
    listed = read_gaps(write_gaps(gaps))
    assert listed[:-1] == gaps[: MAX_LISTED_GAPS - 1]
    assert listed[-1] == (gaps[MAX_LISTED_GAPS - 1][0], gaps[-1][1])
