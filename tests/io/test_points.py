"""`read_points` and `write_points` on sound files."""

import gzip
import json
import struct
import sys

import laspy
import lzf
import numpy as np
import plyfile
import pypcd4
import pytest

import nervure as nv
from nervure.errors import ArgumentError, FileError, MissingExtraError
from nervure.io import PointCloud, read_points, write_points
from tests.io.reading import write

ORIGIN = np.array([770_550.0, 6_277_600.0, 20.0])
WKT = 'PROJCS["a local grid"]'


def survey(count=50):
    rng = np.random.default_rng(0)
    attributes = {
        "intensity": rng.integers(2**16, size=count, dtype=np.uint16),
        "classification": rng.integers(1, 7, count, dtype=np.uint8),
        "gps_time": 3e8 + rng.random(count),
        "tree": rng.integers(-(2**40), 2**40, count),
    }
    return PointCloud(ORIGIN + rng.random((count, 3)) * 100, attributes)


def test_published_samples(shared):
    folder = shared / "data/points/formats"
    expected = json.loads((folder / "expected.json").read_text())
    assert len(expected) == 22
    for name, facts in expected.items():
        cloud = read_points(folder / name)
        finite = cloud.points[np.isfinite(cloud.points).all(axis=1)]
        assert (len(cloud), len(finite)) == (facts["points"], facts["finite_points"]), name
        np.testing.assert_array_equal(cloud.points[0], np.array(facts["first_point"], float), name)
        assert [finite.min(axis=0).tolist(), finite.max(axis=0).tolist()] == [facts["min"], facts["max"]], (
            name
        )
        if "fields" in facts:
            assert list(cloud.attributes) == facts["fields"][3:], name
        elif "columns" in facts:
            assert len(cloud.attributes) == facts["columns"] - 3, name
        else:
            assert (cloud.header.version, cloud.header.point_format.id) == (
                facts["version"],
                facts["point_format"],
            )


def test_published_las_keeps_every_byte_of_its_points(shared, tmp_path):
    paths = sorted((shared / "data/points/formats").glob("*.la[sz]"))
    assert len(paths) == 5
    for path in [*paths, shared / "data/points/autzen_trim.laz"]:
        write_points(read_points(path), tmp_path / "copy.laz")
        old, new = laspy.read(path), laspy.read(tmp_path / "copy.laz")
        assert new.points.array.tobytes() == old.points.array.tobytes(), path
        assert [(r.user_id, r.record_id) for r in [*new.vlrs, *(new.evlrs or [])]] == [
            (r.user_id, r.record_id) for r in [*old.vlrs, *(old.evlrs or [])]
        ]


def test_published_kitti_sweep(shared):
    cloud = read_points(shared / "data/points/kitti_sweep.bin")
    assert (len(cloud), len(np.unique(cloud.attributes["label"]))) == (123_389, 19)


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("suffix", ["las", "LAZ", "ply", "pcd", "xyz", "csv", "txt"])
def test_round_trip_keeps_survey_precision(tmp_path, suffix, count):
    cloud = survey(count)
    write_points(cloud, tmp_path / f"a.{suffix}")
    back = read_points(tmp_path / f"a.{suffix}")
    assert back.points.shape == (count, 3)
    # LAS rounds to its scale, which is 1e-7 for 100 units.
    np.testing.assert_allclose(back.points, cloud.points, rtol=0, atol=0 if back.header is None else 1e-7)
    for name, values in cloud.attributes.items():
        np.testing.assert_array_equal(back.attributes[name], values)


def test_other_libraries_read_what_is_written(tmp_path):
    cloud = survey()
    for suffix in ("ply", "pcd", "xyz"):
        write_points(cloud, tmp_path / f"a.{suffix}")
    for records in (
        plyfile.PlyData.read(tmp_path / "a.ply")["vertex"],
        pypcd4.PointCloud.from_path(tmp_path / "a.pcd").pc_data,
    ):
        np.testing.assert_array_equal(records["y"], cloud.points[:, 1])
        np.testing.assert_array_equal(records["tree"], cloud.attributes["tree"])
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "a.xyz", comments="//")[:, :3], cloud.points)


@pytest.mark.parametrize("point_format", [0, 3, 5, 6, 8, 10])
def test_las_keeps_records_and_coordinate_system(tmp_path, point_format):
    header = laspy.LasHeader(point_format=point_format, version="1.4")
    header.offsets, header.scales = ORIGIN, [0.01, 0.01, 0.001]
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(WKT))
    header.add_extra_dim(laspy.ExtraBytesParams("echo", "2i2", scales=[0.1, 0.1], offsets=[5, 5]))
    dtype = header.point_format.dtype()
    array = np.frombuffer(np.random.default_rng(0).bytes(40 * dtype.itemsize), dtype).copy()
    laspy.LasData(header, laspy.PackedPointRecord(array, header.point_format)).write(tmp_path / "a.las")

    cloud = read_points(tmp_path / "a.las")
    write_points(cloud, tmp_path / "b.las")
    copy = laspy.read(tmp_path / "b.las")
    assert copy.points.array.tobytes() == array.tobytes()
    assert copy.vlrs.get("WktCoordinateSystemVlr")[0].string == WKT

    cloud.attributes["score"] = cloud.attributes.pop("echo")[:, 0]
    write_points(cloud, tmp_path / "c.laz")
    assert list(laspy.read(tmp_path / "c.laz").point_format.extra_dimension_names) == ["score"]
    assert list(cloud.header.point_format.extra_dimension_names) == ["echo"]


def test_las_refuses_what_its_header_cannot_hold(tmp_path):
    write_points(PointCloud(ORIGIN[None], header=None), tmp_path / "a.las")
    before, cloud = (tmp_path / "a.las").read_bytes(), read_points(tmp_path / "a.las")
    cloud.attributes["classification"] = np.array([256])
    with pytest.raises(FileError, match=r"'classification' of point 0 is \[256\]"):
        write_points(cloud, tmp_path / "a.las")
    cloud.points += 1e7
    with pytest.raises(FileError, match="too far from the header's offsets"):
        write_points(cloud, tmp_path / "a.las")
    assert (tmp_path / "a.las").read_bytes() == before


def test_las_finds_fields_by_loose_names_and_keeps_misfits_aside(tmp_path):
    write_points(PointCloud(np.eye(3), {"GpsTime": [1, 2, 3], "Intensity": [0, 0.5, 1]}), tmp_path / "a.las")
    las = laspy.read(tmp_path / "a.las")
    assert (las.gps_time.tolist(), las.source_intensity.tolist()) == ([1, 2, 3], [0, 0.5, 1])


@pytest.mark.parametrize("suffix", ["ply", "pcd", "xyz", "pts", "csv"])
def test_points_without_a_place_are_kept(tmp_path, suffix):
    points = np.array([[np.nan] * 3, [1.5, 2, 3], [np.nan] * 3], np.float32)
    write_points(points, tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_points(tmp_path / f"a.{suffix}").points, points)


def test_kitti_labels_beside_the_sweep_or_in_their_folder(tmp_path):
    sweep = write(tmp_path, "velodyne/07.bin", struct.pack("<8f", 1, 2, 3, 0.5, 4, 5, 6, 0.25))
    labels = write(tmp_path, "labels/07.label", struct.pack("<2I", 40, 7 << 16 | 252))
    cloud = read_points(sweep)
    assert cloud.points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert [values.tolist() for values in cloud.attributes.values()] == [[0.5, 0.25], [40, 252], [0, 7]]
    write_points(cloud, tmp_path / "b.bin")
    assert (tmp_path / "b.bin").read_bytes() == sweep.read_bytes()
    assert (tmp_path / "b.label").read_bytes() == labels.read_bytes()
    with pytest.raises(FileError, match=r"b\.label: would be read as the labels"):
        write_points(cloud.points, tmp_path / "b.bin")


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("faces_first", [False, True])
def test_ply_mesh_gives_its_vertices(tmp_path, text, faces_first):
    vertices = np.array([(1, 2, 3, 10), (4, 5, 6, 13)], [*((axis, "f4") for axis in "xyz"), ("red", "u2")])
    faces = np.array([([0, 1, 0],)], [("vertex_indices", "i4", 3)])
    elements = [plyfile.PlyElement.describe(*pair) for pair in ((vertices, "vertex"), (faces, "face"))]
    plyfile.PlyData(elements[:: -1 if faces_first else 1], text, ">").write(tmp_path / "a.ply")
    content = (tmp_path / "a.ply").read_bytes().replace(b"ply\n", "ply\ncomment Zürich\n".encode("latin-1"))
    cloud = read_points(write(tmp_path, "a.ply", content.replace(b"\n", b"\r\n") if text else content))
    assert (cloud.points.tolist(), cloud.attributes["red"].tolist()) == ([[1, 2, 3], [4, 5, 6]], [10, 13])
    assert (cloud.points.dtype, cloud.attributes["red"].dtype) == (np.float32, np.uint16)


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_with_a_vector_field(tmp_path, encoding):
    rows = np.arange(40 * 5, dtype="<f4").reshape(40, 5) % 7
    by_field = b"".join(part.tobytes() for part in np.split(rows, [1, 2, 3], axis=1))
    packed = lzf.compress(by_field)
    body = {
        "ascii": "".join("\t".join(map(str, row)) + " \r\n" for row in rows).encode(),
        "binary": rows.tobytes() + bytes(100),
        "binary_compressed": struct.pack("<II", len(packed), len(by_field)) + packed,
    }[encoding]
    head = f"FIELDS x y z h\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 2\nWIDTH 8\nHEIGHT 5\nDATA {encoding}\n"
    cloud = read_points(write(tmp_path, "a.pcd", head.encode() + body))
    np.testing.assert_array_equal(np.hstack([cloud.points, cloud.attributes["h"]]), rows)


@pytest.mark.parametrize(
    ("name", "text", "attribute"),
    [
        ("a.csv", "x,y,z,i\n770550.25,2.5,3,7\n4,5,6.5,8\n", "i"),
        ("a.CSV", "\ufeffSurvey 3\r\n\r\ni;Z;X;Y\r\n7;3;770550,25;2,5\r\n;;;\r\n8;6,5;4;5\r\n", "i"),
        ("a.csv", ",Easting (m),Northing (m),Elevation (m),i\n0,770550.25,2.5,3,7\n1,4,5,6.5,8", "i"),
        ("a.xyz", "770550.25\t2.5  3 7\n\n4 5 6.5 8\n", "column_4"),
        ("a.xyz", "# x y z i\n770550.25 2.5 3 7\n4 5 6.5 8\n", "i"),
        ("a.txt", "//X Y Z i\n2\n770550.25 2.5 3 7\n4 5 6.5 8\n", "i"),
        ("a.pts", "1\n770550.25 2.5 3 7\n1\n4 5 6.5 8\n", "intensity"),
    ],
)
def test_text_as_people_save_it(tmp_path, name, text, attribute):
    cloud = read_points(write(tmp_path, name, text))
    assert cloud.points.tolist() == [[770550.25, 2.5, 3], [4, 5, 6.5]]
    assert {name: values.tolist() for name, values in cloud.attributes.items()} == {attribute: [7, 8]}


def test_millimetres_after_a_decimal_comma_are_not_thousands(tmp_path):
    text = "x;y;z;range\n770550,250;6277600,500;21,125;1,500\n770551,000;6277601,750;129,500;2,250\n"
    cloud = read_points(write(tmp_path, "a.csv", text))
    assert cloud.points.tolist() == [[770550.25, 6277600.5, 21.125], [770551, 6277601.75, 129.5]]
    assert cloud.attributes["range"].tolist() == [1.5, 2.25]


def test_csv_keeps_text_as_text_and_long_integers_exact(tmp_path):
    attributes = {"note": ["=1+1", "oak, old", "elm"], "time": [2**60 + 1, 2, 3], "gap": [0.5, np.nan, 1]}
    write_points(PointCloud(np.eye(3), attributes), tmp_path / "a.csv")
    back = read_points(tmp_path / "a.csv").attributes
    assert (back["note"].tolist(), back["time"].tolist()) == (
        ["'=1+1", "oak, old", "elm"],
        attributes["time"],
    )
    np.testing.assert_array_equal(back["gap"], attributes["gap"])


def test_urls_gzip_and_tensors(tmp_path):
    write_points(nv.tensor(np.eye(3)), "memory://clouds/a.laz")
    np.testing.assert_allclose(read_points("memory://clouds/a.laz").points, np.eye(3), atol=1e-9)
    assert read_points(write(tmp_path, "a.xyz.gz", gzip.compress(b"1 2 3\n"))).points.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("name", "cloud", "cause"),
    [
        ("a.obj", np.eye(3), "ends in one of .las"),
        ("a.xyz.gz", np.eye(3), "cannot be written compressed"),
        ("a.laz", np.full((1, 3), np.nan), "point 0 is not"),
        ("a.bin", ORIGIN[None] + 0.1, "would move"),
        ("a.bin", survey(), "drop 'classification'"),
        ("a.pts", survey(), "PTS holds only"),
        ("a.ply", PointCloud(np.eye(3), {"name": ["a", "b", "c"]}), "holds only numbers"),
        ("a.ply", PointCloud(np.eye(3), {"time": [2**60, 0, 0]}), "beyond 2"),
        ("a.pcd", PointCloud(np.eye(3), {"a\nDATA": [1, 2, 3]}), "only ASCII names"),
        ("a.csv", PointCloud(np.eye(3), {"n": np.eye(3), "n_0": [1, 2, 3]}), "two attributes"),
        ("a.csv", PointCloud(np.eye(3), {"n": [1]}), "a row for each of the 3 points"),
        ("a.csv", PointCloud(np.eye(3), {"X": [1, 2, 3]}), "cannot name an attribute"),
        ("a.csv", np.eye(2), r"\[N, 3\]"),
    ],
)
def test_nothing_is_lost_silently(tmp_path, name, cloud, cause):
    with pytest.raises((FileError, ArgumentError), match=cause):
        write_points(cloud, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("suffix", "package"), [("las", "laspy"), ("laz", "lazrs"), ("ply", "plyfile"), ("pcd", "pypcd4")]
)
def test_missing_extra_says_what_to_install(tmp_path, monkeypatch, suffix, package):
    path = tmp_path / f"a.{suffix}"
    write_points(np.eye(3), path)
    monkeypatch.setitem(sys.modules, package, None)
    for call in (lambda: read_points(path), lambda: write_points(np.eye(3), path)):
        with pytest.raises(MissingExtraError, match=rf"need {package}: pip install 'nervure\[io\]'"):
            call()


@pytest.mark.parametrize("end", [b"\r", b"\r\n", b"\n"])
@pytest.mark.parametrize("form", [b"ascii", b"binary"])
def test_pcd_with_any_line_end(tmp_path, end, form):
    xyz = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
    xyz.view(np.uint8)[0, 0] = 10 * (form == b"binary")  # a line feed that is data
    lines = [b"FIELDS x y z", b"SIZE 4 4 4", b"TYPE F F F", b"WIDTH 2", b"POINTS 2", b"DATA " + form]
    body = xyz.tobytes() if form == b"binary" else end.join([b"1 2 3", b"4 5 6", b""])
    (tmp_path / "old.pcd").write_bytes(end.join([*lines, body]))
    assert read_points(tmp_path / "old.pcd").points.tolist() == xyz.tolist()
