import numpy as np
import pytest

import typedrecord as tr


def test_a_ragged_made_from_a_list_changes_no_value():
    for values in (
        [2**63 + 1, 1],
        ["a\0", "b"],
        [b"a\0", b""],
        [np.int64(2**60 + 1), np.uint64(1)],
    ):
        assert tr.Ragged(values, [0, 2]).tolist() == [values]


def test_a_ragged_indexes_like_a_list_of_rows():
    rows = [[[1, 2], []], [], [[3]]]
    ragged = tr.Ragged(tr.Ragged([1, 2, 3], [0, 2, 2, 3]), [0, 2, 2, 3])
    assert (len(ragged), ragged.tolist(), [row.tolist() for row in ragged]) == (3, rows, rows)
    for index in (0, -1, slice(1, None), slice(None, None, -1), slice(2, 1)):
        assert ragged[index].tolist() == rows[index]
    with pytest.raises(IndexError):
        ragged[3]
    with pytest.raises(IndexError, match="by row"):
        ragged[0, 1]


@pytest.mark.parametrize("offsets", [[], [1, 2], [0, 1], [0, 3, 2], [0.0, 2.0], [[0, 2]]])
def test_a_ragged_refuses_offsets_that_do_not_cover_its_values(offsets):
    with pytest.raises(ValueError, match="offsets must"):
        tr.Ragged([1, 2], offsets)


def test_a_ragged_takes_a_mask_or_several_indices():
    ragged = tr.Ragged([1, 2, 3], [0, 2, 2, 3])
    assert ragged[np.array([True, False, True])].tolist() == [[1, 2], [3]]
    assert ragged[[-1, 0, 0]].tolist() == [[3], [1, 2], [1, 2]]
