"""What holds for every op, however it is run: the same bits, 64-bit indices, and no memory for each edge."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import nervure as nv
from nervure._runtime import memory
from nervure.graph import _relation, ops
from tests.graph import oracles
from tests.graph.oracles import HUBS, slow, values

# Each op with the rows and trailing shape of its operands. H and D are heads and width.
CALLS = {
    "copy_u_sum": (ops.copy_u_sum, ["u HD"]),
    "copy_u_max": (ops.copy_u_max, ["u HD"]),
    "u_mul_e_sum": (ops.u_mul_e_sum, ["u HD", "e 11"]),
    "u_mul_e_mean": (ops.u_mul_e_mean, ["u HD", "e H1"]),
    "u_add_e_min": (ops.u_add_e_min, ["u HD", "e 11"]),
    "u_dot_v": (ops.u_dot_v, ["u HD", "v HD"]),
    "edge_softmax": (ops.edge_softmax, ["e H1"]),
    "gat": (ops.gat_attention, ["u HD", "v HD", " HD", " HD"]),
    "gatv2": (ops.gatv2_attention, ["u HD", "v HD", " HD"]),
    "dot": (ops.dot_attention, ["v HD", "u HD", "u HD"]),
    "gat with dropout": (lambda *xs: ops.gat_attention(*xs, dropout=0.5), ["u HD", "v HD", " HD", " HD"]),
}
LARGE = oracles.with_degrees([30000, 0, *np.random.default_rng(0).integers(60, size=900), 9000], 1100)


def operands(name, edges, heads=8, width=8):
    sizes, arrays = {"H": heads, "D": width, "1": 1}, []
    for seed, text in enumerate(CALLS[name][1]):
        target, shape = text.split(" ")
        rows = [edges.rows(target)] if target else []
        arrays.append(values(*rows, *map(sizes.get, shape), dtype=np.float32, seed=seed))
    return arrays


def run(name, g, arrays, tensor=nv.tensor):
    nv.manual_seed(0)
    torch.manual_seed(0)
    return oracles.derivatives(lambda *xs: CALLS[name][0](g, *xs), arrays, tensor, 1)


def bits(arrays):
    return [x.tobytes() for x in arrays]


def calls(*quick):
    """Every op. Each compiles kernels of its own, so all but the named ones are slow."""
    return pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n in quick else slow) for n in CALLS])


MAIN = "copy_u_sum", "copy_u_max", "u_mul_e_sum", "edge_softmax", "gat", "gatv2", "dot"


@oracles.both_engines
@calls(*MAIN)
def test_any_number_of_threads_gives_the_same_bits(name, tensor):
    arrays, found = operands(name, LARGE), []
    for threads in (1, 2, 3):
        nv.set_num_threads(threads)
        found.append(bits(run(name, LARGE.graph(), arrays, tensor)))
    assert found[0] == found[1] == found[2]


def test_typed_products_give_the_same_bits_on_any_number_of_threads():
    types, found = np.random.default_rng(0).integers(3, size=20000), []
    arrays = [values(20000, 24, dtype=np.float32), values(3, 24, 40, dtype=np.float32)]
    for threads in (1, 2):
        nv.set_num_threads(threads)
        found.append(
            bits(oracles.derivatives(lambda a, b: ops.gather_mm(a, b, idx_b=types), arrays, nv.tensor, 1))
        )
    assert found[0] == found[1]


@pytest.mark.parametrize("name", ["u_mul_e_sum", "gat"])
def test_python_threads_may_share_a_new_graph(name):
    arrays, g = operands(name, LARGE), LARGE.graph()
    expected = bits(run(name, LARGE.graph(), arrays))
    with ThreadPoolExecutor(4) as pool:
        assert all(bits(found) == expected for found in pool.map(lambda _: run(name, g, arrays), range(8)))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("nodes", "edges"), [(1, 5), (7, 300_000), (100_000, 300_000), (1_000_000, 9000)])
def test_compressed_forms_are_stable_sorts(nodes, edges, threads):
    nv.set_num_threads(threads)
    ends = oracles.random_ends(nodes, nodes, edges)
    for form, keys, others in (("csc", ends.dst, ends.src), ("csr", ends.src, ends.dst)):
        ptr, found, eids = ends.graph().adj_tensors(form)
        np.testing.assert_array_equal(ptr, np.cumsum([0, *np.bincount(keys, minlength=nodes)]))
        np.testing.assert_array_equal(eids, np.argsort(keys, kind="stable"))
        np.testing.assert_array_equal(found, others[eids])


@calls("copy_u_max")
def test_wide_indices_give_the_same_bits(name, monkeypatch):
    arrays = operands(name, HUBS)
    expected = run(name, HUBS.graph(), arrays)
    monkeypatch.setattr(_relation, "_LARGEST_NARROW", 10)
    g = HUBS.graph()
    assert g._relation.src.dtype == np.int64
    assert bits(run(name, g, arrays)) == bits(expected)


@slow
def test_segments_with_wide_indices(monkeypatch):
    def results():
        a, b, seglen = values(40, 3), values(3, 3, 2), [15, 0, 25]
        return [
            ops.segment_reduce(seglen, a, "max"),
            ops.segment_softmax(seglen, a),
            ops.segment_mm(a, b, seglen),
            ops.gather_mm(a, b, idx_b=np.arange(40) % 3),
        ]

    expected = results()
    monkeypatch.setattr(_relation, "_LARGEST_NARROW", 10)
    assert bits(results()) == bits(expected)


@calls(*MAIN)
def test_nothing_of_edges_by_features_is_stored(name):
    edges = oracles.random_ends(200, 200, 100_000)
    g, arrays = edges.graph(), operands(name, edges)
    leaves = [nv.tensor(x, requires_grad=True) for x in arrays]
    nv.grad([CALLS[name][0](g, *leaves).sum()], leaves)  # builds the structure, and compiles
    memory.empty_cache()
    tracemalloc.start()
    try:
        nv.grad([CALLS[name][0](g, *leaves).sum()], leaves)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # Eight heads of eight float32s are 256 bytes an edge, and one number a head is 32.
    per_head = name in ("u_mul_e_mean", "u_dot_v", "edge_softmax")
    assert peak / len(edges.src) < (200 if per_head else 24)
