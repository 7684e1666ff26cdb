import pytest

from robonav_adv.batching import iterate_batches


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0, 4), []),
        ((4, 4), [(0, 4)]),
        ((5, 2), [(0, 2), (2, 4), (4, 5)]),
        ((5, 10, 3), [(0, 3), (3, 5)]),
        ((2, 10, 11), [(0, 1), (1, 2)]),
        ((2, 10, 0), [(0, 2)]),
    ],
)
def test_batches_cover_all_rows_within_size_limit(arguments, expected):
    assert [(batch.start, batch.stop) for batch in iterate_batches(*arguments)] == expected
