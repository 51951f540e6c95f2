"""Point clouds that are cut short, damaged or untrue are refused by name."""

import struct

import numpy as np
import pytest

from nervure.errors import FileError
from nervure.io import PointCloud, read_points, write_points
from tests.io.reading import write


def sound(folder, suffix):
    points = np.random.default_rng(0).random((60, 3))
    write_points(PointCloud(points, {"intensity": np.arange(60, dtype=np.uint16)}), folder / f"a.{suffix}")
    return (folder / f"a.{suffix}").read_bytes()


def refusal(path):
    with pytest.raises(FileError) as caught:
        read_points(path)
    message = str(caught.value)
    assert message.isprintable()
    assert message.startswith(str(path.with_suffix("")))
    return message


@pytest.mark.parametrize("suffix", ["las", "laz", "ply", "pcd", "pts"])
def test_cut_anywhere(tmp_path, suffix):
    content = sound(tmp_path, suffix)
    for end in range(0, len(content) - 8, 23):
        assert refusal(write(tmp_path, f"a.{suffix}", content[:end]))


@pytest.mark.parametrize("suffix", ["las", "laz"])
@pytest.mark.parametrize(
    ("place", "form", "value", "cause"),
    [
        (0, "4s", b"PK", "does not start with LASF"),
        (96, "I", 2**32 - 1, "points at byte 4,294,967,295"),
        (100, "I", 2**32 - 1, "4,294,967,295 records"),
        (131, "d", 0, "scales"),
        (155, "d", np.nan, "offsets"),
        (243, "I", 2**32 - 1, "extended records"),
        (247, "Q", 2**60, "counts 1,152,921,504,606,846,976 points"),
        (247, "Q", 0, "counts 0 points"),
        (247, "Q", 600, "damaged"),
    ],
)
def test_untrue_las_header(tmp_path, suffix, place, form, value, cause):
    content = bytearray(sound(tmp_path, suffix))
    struct.pack_into(f"<{form}", content, place, value)
    assert cause in refusal(write(tmp_path, f"a.{suffix}", content))


@pytest.mark.parametrize("suffix", ["las", "laz", "ply", "pcd"])
def test_any_damaged_byte_gives_a_cloud_or_a_refusal(tmp_path, suffix):
    content, refused = sound(tmp_path, suffix), 0
    for place in [*range(600 if suffix == "laz" else 200), *range(-20, 0)]:
        damaged = bytearray(content)
        damaged[place] ^= 0xFF
        try:
            assert read_points(write(tmp_path, f"a.{suffix}", damaged)).points.shape[1] == 3
        except FileError:
            refused += 1
    assert refused > 10


XYZ = "property float x\nproperty float y\nproperty float z\n"
PLY = "ply\nformat {} 1.0\nelement vertex {}\n" + XYZ + "end_header\n"
PCD = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 {}\nPOINTS {}\nDATA {}\n"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ply", PLY.format("ascii", 10**12) + "1 2 3\n", "counts 1,000,000,000,000 points"),
        ("a.ply", PLY.format("ascii", 1) + "1 2 3\n4 5 6\n", "counts 1 points"),
        ("a.ply", PLY.format("ascii", 1) + "1 2 x\n", "'x'"),
        ("a.ply", PLY.format("ascii", -1), "damaged"),
        ("a.ply", PLY.format("binary_little_endian", 10**12), "counts 1,000,000,000,000 points"),
        ("a.ply", PLY.format("ascii", 0).replace(" z", " w"), "needs the numbers x, y and z"),
        ("a.pcd", PCD.format(1, 10**12, "ascii") + "1 2 3\n", "but it holds 1"),
        ("a.pcd", PCD.format(1, 1, "binary") + "x" * 24, "but it holds 2"),
        ("a.pcd", PCD.format(10**9, 1, "binary"), "limit is 65,536"),
        ("a.pcd", "WIDTH 2\n" + PCD.format(1, 1, "ascii") + "1 2 3\n", "WIDTH times HEIGHT is 2"),
        (
            "a.pcd",
            PCD.format(1, 3 * 10**8, "binary_compressed").encode() + struct.pack("<3I", 4, 36 * 10**8, 0),
            "damaged",
        ),
        ("a.pcd", PCD.format(1, 1, "binary_compressed").encode() + struct.pack("<2Ii", 4, 12, -1), "damaged"),
        ("a.bin", bytes(20), "not 16 for each point"),
        ("a.bin", b"\xff" * 16, "point 0 is not finite"),
        ("a.pcd.bin", bytes(80), "nuScenes"),
        ("a.pts", "3\n1 2 3\n", "counts 3 points, but it holds 1"),
        ("a.xyz", "1 2\n3 4\n", "has 2 column(s)"),
        ("a.xyz", "1 2 3\n4 5 6\n7 8\n", "line 3"),
        ("a.xyz", "", "holds no data"),
        ("a.csv", "x,y,z\n1,2,3\n4,five,6\n", "line 3, column 'y': 'five' is not a number"),
        ("a.csv", "x;y;z;i\n1,5;2;3;10\n4;5;6;2.000\n", "line 3, column 'i': '2.000' is ambiguous"),
        ("a.csv", "x;y;z\n1,5;2;10\n4;5;2.000\n", "line 3, column 'z': '2.000' is ambiguous"),
        ("a.csv", "lat,lon,alt\n1,2,3\n", "named x, y and z"),
        ("a.csv", "x,y,z,i,i\n1,2,3,4,5\n", "two columns named 'i'"),
        ("a.obj", "", "ends in one of"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_cause_is_named(tmp_path, name, content, cause):
    assert cause in refusal(write(tmp_path, name, content))


def test_labels_of_another_sweep(tmp_path):
    write(tmp_path, "a.label", bytes(12))
    assert "a.label: has 12 bytes, not 4 for each of the sweep's 2" in refusal(
        write(tmp_path, "a.bin", bytes(32))
    )


def test_missing_file_and_folder(tmp_path):
    assert "no such file" in refusal(tmp_path / "a.laz")
    assert "is a folder" in refusal(tmp_path)
