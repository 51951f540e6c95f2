"""How the time and memory of each reader grow with ten times the input. Files are in the page cache."""

import ctypes
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workload import OURS, Arrays, Case, Source, Workload, generator, normal

Read = Callable[[], Any]
Writer = Callable[[Path, int], Read]  # fills a folder with so many rows, and gives the call that reads them

DEGREE, FEATURES, CLASSES, GRAPH_SIZE = 10, 16, 10, 20
M_MMAP_THRESHOLD = -3  # as in malloc.h


def _nv() -> Any:
    import nervure

    return nervure


def _integers(name: str, high: int, rows: int) -> np.ndarray:
    return generator(name).randint(high, size=rows)


def _edges(rows: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Sources, destinations and the number of nodes."""
    nodes = max(rows // DEGREE, 2)
    return _integers("src", nodes, rows), _integers("dst", nodes, rows), nodes


def _write_rows(path: Path, form: str, *columns: np.ndarray, top: str = "") -> Path:
    path.write_text(top + "".join(map(f"{form}\n".format, *(column.tolist() for column in columns))))
    return path


def _graph(rows: int) -> Any:
    src, dst, nodes = _edges(rows)
    g = _nv().graph.graph((src, dst), num_nodes=nodes)
    g.ndata["feat"], g.ndata["label"] = normal("feat", nodes, FEATURES), _integers("label", CLASSES, nodes)
    return g


def _tables(rows: int) -> tuple[Arrays, Arrays]:
    """The columns of a table of nodes and of a table of edges."""
    src, dst, nodes = _edges(rows)
    features = {f"x{i}": x for i, x in enumerate(normal("feat", FEATURES, nodes))}
    label = _integers("label", CLASSES, nodes)
    return {"id": np.arange(nodes), "label": label, **features}, {"src": src, "dst": dst}


def _edge_list(folder: Path, rows: int) -> Read:
    path = _write_rows(folder / "graph.txt", "{} {} {:.3f}", *_edges(rows)[:2], normal("weight", rows))
    return partial(_nv().io.read_graph, path)


def _table_folder(folder: Path, rows: int) -> Read:
    forms = "{},{}" + ",{:.4f}" * FEATURES, "{},{}"
    for name, form, table in zip(("nodes", "edges"), forms, _tables(rows), strict=True):
        _write_rows(folder / f"{name}.csv", form, *table.values(), top=",".join(table) + "\n")
    return partial(_nv().io.read_graph, folder)


def _parquet(folder: Path, rows: int) -> Read:
    import pyarrow.parquet

    for name, table in zip(("nodes", "edges"), _tables(rows), strict=True):
        pyarrow.parquet.write_table(pyarrow.table(table), folder / f"{name}.parquet")
    return partial(_nv().io.read_graph, folder)


def _matrix_market(folder: Path, rows: int) -> Read:
    src, dst, nodes = _edges(rows)
    top = f"%%MatrixMarket matrix coordinate real general\n{nodes} {nodes} {rows}\n"
    path = _write_rows(
        folder / "graph.mtx", "{} {} {:.3f}", src + 1, dst + 1, normal("weight", rows), top=top
    )
    return partial(_nv().io.read_graph, path)


def _npz(folder: Path, rows: int) -> Read:
    src, dst, nodes = _edges(rows)
    np.savez(folder / "graph.npz", src=src, dst=dst, x=normal("feat", nodes, FEATURES))
    return partial(_nv().io.read_graph, folder / "graph.npz")


def _dgl_bin(folder: Path, rows: int) -> Read:
    _nv().io.save_graphs(folder / "graph.bin", _graph(rows))
    return partial(_nv().io.read_graph, folder / "graph.bin")


def _tu(folder: Path, rows: int) -> Read:
    graphs = max(rows // (2 * GRAPH_SIZE), 1)
    first = np.arange(rows) * graphs // rows * GRAPH_SIZE + 1
    _write_rows(folder / "set_A.txt", "{}, {}", *(first + _integers(end, GRAPH_SIZE, rows) for end in "uv"))
    _write_rows(folder / "set_graph_indicator.txt", "{}", np.arange(graphs).repeat(GRAPH_SIZE) + 1)
    _write_rows(folder / "set_node_labels.txt", "{}", _integers("atom", CLASSES, graphs * GRAPH_SIZE))
    _write_rows(folder / "set_graph_labels.txt", "{}", _integers("label", 2, graphs))
    return partial(_nv().io.read_graph, folder)


def _triples(folder: Path, rows: int) -> Read:
    heads, tails, _ = _edges(rows)
    _write_rows(folder / "train.txt", "/m/{}\t/r/{}\t/m/{}", heads, _integers("relation", 200, rows), tails)
    return partial(_nv().io.read_graph, folder, header=False)


def _idx(folder: Path, rows: int) -> Read:
    images, labels = (np.array(top, ">u4").tobytes() for top in ([0x803, rows, 28, 28], [0x801, rows]))
    classes = _integers("label", CLASSES, rows).astype(np.uint8)
    (folder / "train-images-idx3-ubyte").write_bytes(images + classes.repeat(28 * 28).tobytes())
    (folder / "train-labels-idx1-ubyte").write_bytes(labels + classes.tobytes())
    return partial(_nv().io.read_images, folder)


def _cifar(folder: Path, rows: int) -> Read:
    _integers("label", CLASSES, rows).astype(np.uint8).repeat(1 + 3 * 32 * 32).tofile(
        folder / "test_batch.bin"
    )
    return partial(_nv().io.read_images, folder, "test")


def _points_text(folder: Path, rows: int) -> Read:
    path = _write_rows(folder / "cloud.xyz", "{:.3f} {:.3f} {:.3f}", *(50 * normal("points", 3, rows)))
    return partial(_nv().io.read_points, path)


def _points(name: str, folder: Path, rows: int) -> Read:
    io, intensity = _nv().io, _integers("intensity", 256, rows).astype(np.uint16)
    io.write_points(io.PointCloud(50 * normal("points", rows, 3), {"intensity": intensity}), folder / name)
    return partial(io.read_points, folder / name)


def _checkpoint(folder: Path, rows: int) -> Read:
    weight = normal("weight", 256, 256)
    _nv().io.save({f"layer{i}": {"weight": weight} for i in range(rows)}, folder / "model.safetensors")
    return partial(_nv().io.load, folder / "model.safetensors")


def _partitions(folder: Path, rows: int) -> Read:
    _nv().distributed.partition_graph(_graph(rows), 1, folder)
    return partial(_nv().distributed.load_partition, folder)


def _rows(rows: int, source: Source) -> Arrays:
    return {"rows": np.array(source.size(rows))}


def _build(write: Writer, inputs: Arrays) -> Case:
    folder = tempfile.TemporaryDirectory(prefix="nervure-benchmark-")
    read = write(Path(folder.name), int(inputs["rows"]))
    # A program reads a file once, into fresh pages. Left to adapt, glibc would keep blocks of up to 32 MiB
    # between the repeats, and so spare the smaller input alone its page faults.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 10)
    # The call holds the folder, which is removed with it. There is no peer to compare results with.
    return Case(lambda _=folder: read(), lambda _: {})


def _growth(name: str, write: Writer, rows: int) -> Workload:
    builders = {OURS: partial(_build, write)}
    # Ten times the input, and a half again for data that no longer fits in cache.
    return Workload(
        f"read_{name}_growth", partial(_rows, rows), builders, smaller=partial(_rows, rows // 10), growth=15
    )


WORKLOADS = [
    _growth("edge_list", _edge_list, 400_000),
    _growth("table_folder", _table_folder, 300_000),
    _growth("parquet", _parquet, 1_000_000),
    _growth("matrix_market", _matrix_market, 400_000),
    _growth("npz", _npz, 5_000_000),
    _growth("dgl_bin", _dgl_bin, 6_000_000),
    _growth("tu", _tu, 300_000),
    _growth("triples", _triples, 150_000),
    _growth("idx", _idx, 200_000),
    _growth("cifar", _cifar, 50_000),
    _growth("points_text", _points_text, 400_000),
    _growth("ply", partial(_points, "cloud.ply"), 5_000_000),
    _growth("pcd", partial(_points, "cloud.pcd"), 4_000_000),
    _growth("las", partial(_points, "cloud.las"), 2_000_000),
    _growth("kitti", partial(_points, "cloud.bin"), 3_000_000),
    _growth("checkpoint", _checkpoint, 500),
    _growth("partitions", _partitions, 3_000_000),
]
