"""Array conversion, for common containers and dtypes."""

import decimal

import numpy as np
import pandas as pd
import pytest

import levyjax as lj
from levyjax._validation import as_float_array

VALUES = np.array([[1.0, 2.0, 4.0], [3.0, 5.0, 9.0]])
MASKED_ROW = np.ma.masked_array([1.0, 2.0, 4.0], [False, True, False])
CONVERTERS = pytest.mark.parametrize(
    "convert", [lj.Identity(3), lambda x: as_float_array("x", x)], ids=["match_dtype", "as_float_array"]
)


@CONVERTERS
@pytest.mark.parametrize(
    "container",
    [
        VALUES.astype(">f8"),
        VALUES.astype(">f4"),
        VALUES.astype(">i8"),
        VALUES.astype(np.longdouble),
        VALUES.astype(object),
        pd.DataFrame(VALUES).astype("Float64"),
        pd.DataFrame(VALUES).astype({0: "Int64", 1: "Float32"}),
        pd.Series(list(VALUES)),
        list(np.ma.masked_array(VALUES, False)),
        [[decimal.Decimal(entry) for entry in row] for row in VALUES],
    ],
)
def test_conversion_of_containers_matches_plain_array(convert, container):
    np.testing.assert_array_equal(convert(container), VALUES.astype(np.float32), strict=True)


@CONVERTERS
@pytest.mark.parametrize(
    ("container", "message"),
    [
        (MASKED_ROW, "masked"),
        ([MASKED_ROW, MASKED_ROW], "masked"),
        ([[1.0, np.ma.masked, 2.0]], "masked"),
        (pd.DataFrame([[1, None, 2], [1, 2, 3]], dtype="Int64"), r"<NA> at index \[0, 1\]"),
    ],
)
def test_conversion_raises_on_missing_entries(convert, container, message):
    with pytest.raises(ValueError, match=message):
        convert(container)


@CONVERTERS
@pytest.mark.parametrize("container", [np.array, list, lambda entries: np.array(entries, np.uint64)])
def test_conversion_preserves_integers_above_int32(convert, container):
    np.testing.assert_allclose(convert(container([10**9, 3 * 10**9, 8 * 10**9])), [1e9, 3e9, 8e9], rtol=1e-7)


def test_log_prob_accepts_integers_above_int64():
    np.testing.assert_allclose(lj.Laplace().log_prob([3 * 10**9, 10**30]), [-3e9, -1e30], rtol=1e-6)


def test_mask_accepts_big_endian_and_nullable_indices():
    for indices in (np.array([2, 0], ">i4"), pd.Series([2, 0], dtype="Int64")):
        assert lj.Mask(indices, 3).indices.tolist() == [2, 0]
