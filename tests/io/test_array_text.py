import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nervure as nv
from nervure.io import read_array, write_array
from tests.io.reading import write


@given(
    arrays.arrays(st.sampled_from(["f4", "f8", "i8", "u1"]), arrays.array_shapes(min_dims=0, min_side=0)),
    st.sampled_from([",", ";", "\t", " ", "\n"]),
)
def test_values_come_back_exactly(tmp_path, array, delimiter):
    write_array(array, tmp_path / "a.csv", delimiter)
    np.testing.assert_array_equal(
        read_array(tmp_path / "a.csv", array.shape, array.dtype), array, strict=True
    )


def test_each_value_is_followed_by_the_delimiter(tmp_path):
    write_array(
        nv.tensor([[0.1, 2], [np.finfo("f4").max, -np.inf]], requires_grad=True).T, tmp_path / "a.csv"
    )
    assert (tmp_path / "a.csv").read_text() == "0.1,3.4028235e+38,2.0,-inf,\n"
    assert read_array(tmp_path / "a.csv")[1] == np.finfo("f4").max


@pytest.mark.parametrize(
    "text",
    ["1,2.5,3,4,", "\ufeff# w\r\n1; 2.5;\r\n;;\r\n3;4\r\n", "1  2.5\n\n3\n4e0", '"1","2.5",,\n3,4,,\n'],
)
def test_any_number_of_lines(tmp_path, text):
    assert read_array(write(tmp_path, "a.txt", text), (2, 2)).tolist() == [[1, 2.5], [3, 4]]


@pytest.mark.parametrize(
    ("text", "dtype", "cause"),
    [
        ("1,2,3", "f4", r"holds 3 values, but the shape \(4,\) takes 4"),
        ("1,2\n3,x", "f4", "line 2: 'x' is not"),
        ("#REF!,9\n1,2\n3,4", "f4", "line 1: '#REF!' is not"),
        ("1,2,,\n3,4,\n", "f4", "line 1: an empty cell"),
        ('"1,000",3,4', "f4", "line 1: '\"1' is not"),
        ("1,,3,4", "f4", "an empty cell"),
        ("0,5;1,5", "f4", "'0,5' is not"),
        ("1,2,3,1e39", "f4", "'1e39' is not a float32"),
        ("1,2,3,1e999", "f8", "'1e999' is not a float64"),
        ("1,2,3,4.5", "i4", "'4.5' is not"),
        ("1,2,3,256", "u1", "'256' is not"),
    ],
)
def test_faults(tmp_path, text, dtype, cause):
    with pytest.raises(nv.errors.FileError, match=cause):
        read_array(write(tmp_path, "a.txt", text), 4, dtype)
