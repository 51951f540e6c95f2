"""A small, awkward graph to partition."""

import json
import zlib

import numpy as np
import safetensors.numpy

import nervure as nv

NODES, CLASSES, TYPES = 120, 3, 3


def tangle():
    """Loops, repeated and one-way edges, a hub and lone nodes. Features and neighbours hint at the class."""
    rng, label = np.random.default_rng(0), np.arange(NODES) % CLASSES
    src = rng.integers(NODES - 6, size=500)
    dst = (src + CLASSES * rng.integers(8, size=500)) % (NODES - 6)
    dst[:40], src[40:80], dst[40:80] = 5, dst[80:120], src[80:120]
    g = nv.graph.graph((src, dst), num_nodes=NODES)
    g.ndata["feat"] = (np.eye(CLASSES, 5)[label] + rng.normal(0, 0.4, (NODES, 5))).astype(np.float32)
    g.ndata["label"], g.ndata["train_mask"] = label, np.arange(NODES) < 70
    g.ndata["name"] = np.array([f"nœud {node}" for node in range(NODES)])
    g.edata["_TYPE"] = rng.integers(TYPES, size=500)
    g.metadata.update(title="tangle", unstorable=object())
    return g


def uneven(count):
    """Each node's part. Of four, the first is empty and the last has no training node."""
    parts = np.random.default_rng(1).choice([0, 1], NODES, p=[0.3, 0.7])
    return parts if count == 2 else np.where(np.arange(NODES) >= 110, 3, parts + 1)


def forge(folder, part, change):
    """Rewrite a shard's arrays with `change`, and make the checksums agree."""
    manifest = json.loads((folder / "partitions.json").read_text())
    entry = manifest["parts"][part]
    with safetensors.safe_open(file := folder / entry["file"], "numpy") as stored:
        arrays, metadata = {name: stored.get_tensor(name) for name in stored.keys()}, stored.metadata()  # noqa: SIM118
    change(arrays)
    file.write_bytes(content := safetensors.numpy.save(arrays, metadata))
    entry.update(bytes=len(content), crc32=zlib.crc32(content))
    manifest["checksum"] = zlib.crc32(json.dumps({**manifest, "checksum": 0}, sort_keys=True).encode())
    (folder / "partitions.json").write_text(json.dumps(manifest))
