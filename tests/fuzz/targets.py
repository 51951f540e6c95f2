"""For each parser, seeds and a function that reads one input.

An input is a byte that picks a way to read it, and then parts with `CUT` between them. A target makes files
of the parts. It fills in lengths and checksums, which would otherwise stop nearly every input at the door.
"""

import json
import pickle
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import NamedTuple
from unittest import mock

import numpy as np

import nervure as nv
from nervure.distributed import _format, _shard, load_partition, partition_graph
from nervure.io import _bin_read, _checkpoint
from nervure.io._bin_stream import words
from nervure.io._files import File
from tests.fuzz.caps import may_refuse, memory_capped
from tests.io.images import idx, records

CUT = b"\n~~~\n"
MEMORY = 1 << 30  # the readers are told that the machine has this much, and may not take more


def _memory():
    return MEMORY


class Target(NamedTuple):
    seeds: Callable  # of a scratch folder
    read: Callable  # of an empty folder, the way and the parts

    def strictly(self, folder, data):
        """Read one input. A refusal is raised."""
        for file in folder.iterdir():
            file.unlink()
        with mock.patch("nervure.io._files.machine_memory", _memory):
            self.read(folder, data[0] if data else 0, *data[1:].split(CUT))

    def run(self, folder, data):
        """Read the seeds `strictly` first: a library that loads under the cap may reserve more than that."""
        with may_refuse(), memory_capped(MEMORY):
            self.strictly(folder, data)


def packed(way, *parts):
    return bytes([way]) + CUT.join(part.encode() if isinstance(part, str) else part for part in parts)


def _written(folder, name, content):
    (folder / name).write_bytes(content)
    return folder / name


def _check_graph(g):
    """Kernels read through a graph unchecked, so one that is accepted must be sound."""
    for etype in g.canonical_etypes:
        for ids, ntype in zip(g.edges(etype=etype), etype[::2], strict=True):
            assert not len(ids) or 0 <= ids.min() <= ids.max() < g.num_nodes(ntype)


def _check_images(found):
    assert found.images.ndim == 4
    if found.labels is not None:
        assert found.labels.shape == found.images.shape[:1]
        assert 0 <= found.labels.min() <= found.labels.max() < len(found.class_names)


def _ring(nodes=4, **options):
    g = nv.graph.graph((np.arange(nodes), (np.arange(nodes) + 1) % nodes), num_nodes=nodes, **options)
    g.ndata.update(feat=np.ones((nodes, 2), np.float32), label=np.arange(nodes) % 2)
    g.ndata["train_mask"] = np.arange(nodes) < 2
    g.edata["etype"] = np.arange(nodes) % 2
    return g


def _bin_seeds(folder):
    typed = nv.graph.heterograph({("a", "r", "b"): ([0, 1], [1, 2]), ("b", "s", "b"): ([0], [2])})
    typed.nodes["a"].data.update(x=np.ones((2, 2, 2), np.float16), y=np.eye(2, dtype=np.uint8))
    empty = _ring(0)
    empty.ndata["label"] = np.zeros((0, 3), np.int8)
    path = folder / "seed.bin"
    for graphs, labels, formats in [
        ([_ring()], {}, "coo"),
        ([_ring(idtype="int32")], {"y": np.arange(4.0)}, ["csr", "csc"]),
        ([_ring(2), _ring(3)], {"labels": np.array([3, 1])}, "csc"),
        ([typed], {}, "coo"),
        ([empty], {}, "coo"),
    ]:
        nv.io.save_graphs(path, graphs, labels, formats)
        whole, offsets = path.read_bytes(), _bin_read.BinFile(File.at(path)).offsets
        parts = [whole[a:b] for a, b in pairwise([_bin_read.HEADER_SIZE + 8, *offsets])]
        yield from (packed(0, *parts), packed(1, whole[:32], whole[_bin_read.HEADER_SIZE :]))
    yield packed(2, *parts)


def _read_bin(folder, way, first, *rest):
    """The labels and the graphs, which get a header and an index. In odd ways, a header and all the rest."""
    if way % 2:
        head, body = first, rest
    else:
        count = len(rest)
        offsets = list(accumulate(map(len, rest), initial=_bin_read.HEADER_SIZE + 8 + len(first)))
        head = words(_bin_read.FILE_MARK, _bin_read.VERSION, _bin_read.KIND, count)
        body = words(offsets[0]), first, *rest, words(8 + 8 * count, count, *offsets[:-1], 8 + 8 * count)
    path = _written(folder, "g.bin", head.ljust(_bin_read.HEADER_SIZE * bool(body), b"\0") + b"".join(body))
    for g in nv.io.load_graphs(path)[0]:
        _check_graph(g)
    _check_graph(nv.io.read_graph(path, mmap=bool(way & 2)))


def _idx_seeds(folder):
    pixels = np.arange(24).reshape(2, 2, 2, 3)
    for dtype in ("u1", "i2", "f4", "f8"):
        yield packed(0, idx(pixels.astype(dtype)), idx(np.uint8([1, 9])))
    yield packed(1, idx(pixels[..., 0].astype("i1")), idx(np.int32([[11], [0]])))
    yield packed(0, idx(pixels[..., 0].astype("u1")))


def _read_idx(folder, way, *parts):
    for name, part in zip(["train-images-idx3-ubyte", "train-labels-idx1-ubyte"], parts, strict=False):
        _written(folder, name, part)
    _check_images(nv.io.read_images(folder, num_classes=12 if way % 2 else None))


# The file's name, that of the class names beside it, and the labels asked for.
_CIFAR_WAYS = [
    ("test_batch.bin", "batches.meta.txt", None),
    ("train.bin", "coarse_label_names.txt", "coarse"),
    ("test_batch", "batches.meta", None),
    ("train", "meta", "fine"),
    ("other.bin", "batches.meta.txt", None),
]
_PIXELS, _IMAGE = b"<pixels>", b"\7" * 3072  # a word for the image, in which no change could matter


def _cifar_seeds(folder):
    image, names = np.frombuffer(_IMAGE, np.uint8).reshape(1, -1), [f"c{i}" for i in range(100)]
    seeds = [
        packed(0, records(image, [3]), "\n".join(names[:10])),
        packed(1, records(image, [19], [99]), "\n".join(names[:20])),
        packed(4, records(image, [0], [0])),
    ]
    for protocol in (2, 3, 4, 5):
        ten = {b"data": image, b"labels": [np.int64(3)]}, {b"label_names": list(map(str.encode, names[:10]))}
        hundred = {"data": image, "coarse_labels": [1], "fine_labels": np.int16([7])}
        seeds.append(packed(2, *(pickle.dumps(part, protocol) for part in ten)))
        seeds.append(packed(3, *(pickle.dumps(x, protocol) for x in (hundred, {"fine_label_names": names}))))
    return [seed.replace(_IMAGE, _PIXELS) for seed in seeds]


def _read_cifar(folder, way, *parts):
    *names, label = _CIFAR_WAYS[way % len(_CIFAR_WAYS)]
    for name, part in zip(names, parts, strict=False):
        _written(folder, name, part.replace(_PIXELS, _IMAGE, 4))
    _check_images(nv.io.read_images(folder / names[0], label=label))


_EDGE_WAYS = [
    {},
    {"header": True},
    {"header": False},
    {"string_ids": True},
    {"weight": False},
    {"weight": 3},
    {"weight": "cost"},
    {"triples": True},
    {"triples": False, "unlabelled": "-1"},
]


def _edge_seeds(folder):
    return [
        packed(0, "# Nodes: 3\n# FromNodeId\tToNodeId\n10\t2\n2\t7\n7\t10\n", "10 a\n2 b\n7 a\n"),
        packed(0, "1 2 {'weight': 0.5}\n2 3 {'weight': 1e3}\n"),
        packed(0, '\ufeffRoads\r\n\r\nSource;Target;Weight;note\r\n"a;b";é;0,5;x\r\n;;;\r\né;c;1.234,5;\r\n'),
        packed(0, ',src,dst,split,feat\n0,1,2,train,"[1, 2]"\n1,2,007,test,"[3, 4]"\n'),
        packed(0, "a\tlikes\tb\nb\tknows\tc\nc\tlikes\ta\n"),
        packed(0, "1 2\n2 3\n", "label\ncat\ncat\ndog\n"),
        packed(1, "p|q\n1|2\n2|3\n"),
        packed(2, "a b\nc d\n"),
        packed(3, "1.0,2\n2,3e0\n"),
        packed(4, "% sym\n1 2 3 4\n2 3 4 5 # late\n"),
        packed(5, "1 2 3 4\n2 3 4 5\n"),
        packed(6, "from,to,cost,train_mask\n1,2,-3,true\n2,1,4,false\n"),
        packed(7, "head,tail,relation\n1,2,0\n2,3,1\n"),
        packed(8, "1,2\n2,3\n", "id,label\n1,-1\n2,0\n3,1\n"),
    ]


def _read_edges(folder, way, *parts):
    for name, part in zip(["edges.txt", "edges_labels.txt"], parts, strict=False):
        _written(folder, name, part)
    _check_graph(nv.io.read_graph(folder / "edges.txt", **_EDGE_WAYS[way % len(_EDGE_WAYS)]))


def _split_safetensors(content):
    stop = 8 + int.from_bytes(content[:8], "little")
    return content[8:stop].rstrip(), content[stop:]


def _safetensors(header, data):
    header += b" " * (-len(header) % 8)
    return struct.pack("<Q", len(header)) + header + data


def _checkpoint_seeds(folder):
    arrays = {"w": np.ones((2, 3), np.float32), "on": np.array([True]), "none": np.zeros((0, 2), np.int16)}
    for state in [arrays, {"a": [1, (2.5, None, "x")], 3: {"b": np.array(1.0)}}, np.arange(3), None]:
        whole = _checkpoint.serialised(state)
        header, data = _split_safetensors(whole)
        entries = json.loads(header)
        record = json.dumps(json.loads(entries.pop("__metadata__")["nervure"]) | {"checksum": 0})
        yield from (packed(0, json.dumps(entries), data, record), packed(1, whole))
    yield packed(0, '{"w": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}', b"\x80?\0@")


def _read_checkpoint(folder, way, header, data=b"", record=None, *_):
    """A safetensors header, the arrays' bytes and our record. In odd ways, a whole file."""
    if record is not None:
        with suppress(Exception):  # what cannot be mended is read as it is
            entries, record = json.loads(header), json.loads(record)
            with suppress(Exception):
                arrays = {
                    name: np.frombuffer(
                        data[slice(*entry["data_offsets"])], _checkpoint.DTYPES[entry["dtype"]]
                    ).reshape(entry["shape"])
                    for name, entry in entries.items()
                }
                record["checksum"] = _checkpoint._checksum(record["tree"], arrays)
            header = json.dumps({**entries, "__metadata__": {"nervure": json.dumps(record)}}).encode()
    nv.io.load(_written(folder, "state.safetensors", header if way % 2 else _safetensors(header, data)))


_PART = "part-0.00000000.safetensors"


def _partition_seeds(folder):
    g = _ring(6)
    g.ndata["id"], g.edata["_TYPE"] = np.array(list("abcdef"), "T"), g.edata.pop("etype")
    g.metadata["class_names"] = ["x", "y"]
    for count, ways in [(1, range(6)), (2, [0])]:
        partition_graph(g, count, home := folder / f"seed-{count}", node_part=np.arange(6) % count)
        manifest = json.loads((home / _format.MANIFEST).read_text())
        whole = (home / manifest["parts"][0]["file"]).read_bytes()
        for entry in manifest["parts"]:
            entry["file"] = _PART
        manifest["checksum"] = 0
        yield from (packed(way, json.dumps(manifest), *_split_safetensors(whole)) for way in ways)
        yield packed(0, json.dumps(manifest), whole)


def _read_partition(folder, way, text, header=b"", data=None, *_):
    """A manifest, then the first part: whole, or as a header and the arrays' bytes."""
    _written(folder, _PART, shard := header if data is None else _safetensors(header, data))
    with suppress(Exception):  # what cannot be mended is read as it is
        manifest = json.loads(text)
        with suppress(Exception):
            manifest["parts"][0] |= {
                name: value
                for name, value in {"bytes": len(shard), "crc32": zlib.crc32(shard)}.items()
                if name in manifest["parts"][0]
            }
        text = json.dumps({**manifest, "checksum": _format._checksum(manifest)}).encode()
    _written(folder, _format.MANIFEST, text)
    manifest = _format.read_manifest(File.at(folder))
    if len(manifest["parts"]) > 1:  # as rank 0 checks its part before it speaks to the others
        _shard._checked(File.at(folder), manifest)
        return
    part = load_partition(folder, reverse=(None, "missing", "all")[way % 3], self_loops=bool(way % 2))
    _check_graph(part.block)
    assert isinstance(part.metadata, dict)
    assert all(len(x) == part.num_own for x in part.ndata.values())
    assert part.edge_data(nv.graph.EID).shape == part.reversed_edges().shape == (part.block.num_edges(),)
    for name in part._edata:
        assert len(part.edge_data(name)) == part.block.num_edges()


TARGETS = {
    "bin": Target(_bin_seeds, _read_bin),
    "idx": Target(_idx_seeds, _read_idx),
    "cifar": Target(_cifar_seeds, _read_cifar),
    "edges": Target(_edge_seeds, _read_edges),
    "checkpoint": Target(_checkpoint_seeds, _read_checkpoint),
    "partitions": Target(_partition_seeds, _read_partition),
}
