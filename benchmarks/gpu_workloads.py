"""What `benchmarks.gpu` times. The steps run on any device, so their agreement is tested without a GPU."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import nervure as nv
from benchmarks import graph_inputs, sparse
from benchmarks.workload import OURS, Source, generator, normal

Inputs = dict[str, Any]
Step = Callable[[], Sequence[torch.Tensor]]


class Workload(NamedTuple):
    name: str
    inputs: Callable[[Source, str], Inputs]
    builders: dict[str, Callable[[Inputs], Step]]  # ours first; one that raises ImportError is left out
    speedup: float | None = None
    memory: float | None = None
    tolerance: float = 1e-4  # of a whole array, in the 2-norm


def _floats(device: str, dtype: torch.dtype = torch.float32, **shapes: tuple[int, ...]) -> Inputs:
    return {name: torch.from_numpy(normal(name, *shape)).to(device, dtype) for name, shape in shapes.items()}


def _trained(function: Callable[..., torch.Tensor], leaves: Sequence[torch.Tensor], grad: Any = None) -> Step:
    leaves = [x.detach().requires_grad_() for x in leaves]

    def step() -> list[torch.Tensor]:
        out = function(*leaves)
        return [out, *torch.autograd.grad(out, leaves, grad)]

    return step


def _graph(edges: graph_inputs.Edges, row: tuple[int, ...], source: Source, device: str) -> Inputs:
    arrays = edges(source)
    nodes, (src, dst) = int(arrays["nodes"]), (torch.tensor(arrays[end]).to(device) for end in ("src", "dst"))
    floats = _floats(device, x=(nodes, *row), y=(nodes, *row), grad=(nodes, *row), attn=row)
    return {"nodes": nodes, "src": src, "dst": dst, **floats}


def _ours(given: Inputs) -> nv.graph.Graph:
    return nv.graph.graph((given["src"], given["dst"]), num_nodes=given["nodes"])


def _spmm(given: Inputs) -> Step:
    g = _ours(given)
    return lambda: [nv.graph.ops.copy_u_sum(g, given["x"])]


def _cusparse(given: Inputs) -> Step:
    """With 32-bit indices, which are cuSPARSE's quicker ones."""
    nodes, dst = given["nodes"], given["dst"]
    ptr = torch.searchsorted(dst, torch.arange(nodes + 1, device=dst.device))
    ones = torch.ones_like(dst, dtype=torch.float32)
    matrix = torch.sparse_csr_tensor(
        ptr.int(), given["src"].int(), ones, (nodes, nodes), check_invariants=False
    )
    return lambda: [matrix @ given["x"]]


def _scatter(given: Inputs) -> Step:
    x = given["x"]
    return lambda: [torch.zeros_like(x).index_add_(0, given["dst"], x.index_select(0, given["src"]))]


def _dgl_spmm(given: Inputs) -> Step:
    import dgl

    g = dgl.graph((given["src"].int(), given["dst"].int()), num_nodes=given["nodes"])
    return lambda: [dgl.ops.copy_u_sum(g, given["x"])]


def _attention_step(function: Callable[..., torch.Tensor], given: Inputs) -> Step:
    return _trained(function, [given["x"], given["y"], given["attn"] / 4], given["grad"])


def _gatv2(given: Inputs) -> Step:
    return _attention_step(partial(nv.graph.ops.gatv2_attention, _ours(given)), given)


def _edge_softmax(scores: torch.Tensor, dst: torch.Tensor, num_nodes: int) -> torch.Tensor:
    empty = scores.new_zeros(num_nodes, scores.shape[1])
    index = dst[:, None].expand_as(scores)
    largest = empty.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
    weights = (scores - largest.index_select(0, dst)).exp()
    return weights / empty.index_add(0, dst, weights).index_select(0, dst)


def _unfused(given: Inputs, softmax: Callable[..., torch.Tensor] = _edge_softmax) -> Step:
    src, dst = given["src"], given["dst"]

    def attend(x: torch.Tensor, y: torch.Tensor, attn: torch.Tensor) -> torch.Tensor:
        rows = x.index_select(0, src)
        scores = (functional.leaky_relu(rows + y.index_select(0, dst), 0.2) * attn).sum(2)
        return torch.zeros_like(y).index_add(0, dst, rows * softmax(scores, dst, num_nodes=len(y))[..., None])

    return _attention_step(attend, given)


def _pyg_attention(given: Inputs) -> Step:
    from torch_geometric.utils import softmax

    return _unfused(given, softmax)


def _terrain(source: Source) -> np.ndarray:
    """A rolling surface, which has about as many neighbours for each voxel as a street has."""
    x, y = np.divmod(np.arange(source.size(200_000)), round(source.size(200_000) ** 0.5))
    cells = np.stack([x, y, np.floor(6 * np.sin(x / 9) * np.cos(y / 13)).astype(int)], axis=1)
    return generator("terrain").permutation(cells)


def _sweeps(source: Source) -> np.ndarray:
    return np.floor(sparse.sweeps(4, source)["positions"]).astype(np.int64)


def _voxels(make: Callable[[Source], np.ndarray], dtype: torch.dtype, source: Source, device: str) -> Inputs:
    cells, width = make(source), 64
    floats = _floats(
        device, dtype, x=(len(cells), width), grad=(len(cells), width), w=(3, 3, 3, width, width)
    )
    return {"cells": torch.tensor(cells).to(device), **floats, "w": floats["w"] / 32}


def _sparse_conv(given: Inputs) -> Step:
    voxels = nv.points.VoxelSet(given["cells"])

    def convolve(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return nv.points.submanifold_conv3d(nv.points.VoxelTensor(x, voxels), w).features

    return _trained(convolve, [given["x"], given["w"]], given["grad"])


def _gather_and_gemm(given: Inputs) -> Step:
    cells = given["cells"] - given["cells"].amin(0) + 1
    side = int(cells.max()) + 2
    keys = (cells[:, 0] * side + cells[:, 1]) * side + cells[:, 2]
    ordered, order = keys.sort()
    pairs = {}
    for i, j, k in itertools.product(range(3), repeat=3):
        wanted = keys + ((i - 1) * side + j - 1) * side + k - 1
        place = torch.searchsorted(ordered, wanted).clamp(max=len(keys) - 1)
        outputs = (ordered[place] == wanted).nonzero()[:, 0]
        pairs[i, j, k] = order[place[outputs]], outputs
    del pairs[1, 1, 1]

    def step() -> list[torch.Tensor]:
        """The backward pass is written out, since autograd would add a whole array for each tap."""
        x, w, grad = given["x"], given["w"], given["grad"]
        out, dx, dw = x @ w[1, 1, 1], grad @ w[1, 1, 1].T, torch.empty_like(w)
        dw[1, 1, 1] = x.T @ grad
        for tap, (inputs, outputs) in pairs.items():
            rows, grads = x.index_select(0, inputs), grad.index_select(0, outputs)
            out.index_add_(0, outputs, rows @ w[tap])
            dx.index_add_(0, inputs, grads @ w[tap].T)
            dw[tap] = rows.T @ grads
        return [out, dx, dw]

    return step


def _utterances(frames: int, classes: int, length: int, source: Source, device: str) -> Inputs:
    frames, batch, length = source.size(frames) + 4, source.size(32), source.size(length)
    targets = torch.tensor(generator("targets").randint(1, classes, (batch, length))).to(device)
    return {
        **_floats(device, x=(frames, batch, classes)),
        "labels": (targets, [frames] * batch, [length] * batch),
    }


def _ctc(given: Inputs) -> Step:
    loss = partial(nv.sequence.ctc_loss, reduction="sum", from_logits=True)
    return _trained(lambda x: loss(x, *given["labels"]), [given["x"]])


def _torch_ctc(given: Inputs) -> Step:
    return _trained(
        lambda x: functional.ctc_loss(x.log_softmax(2), *given["labels"], reduction="sum"), [given["x"]]
    )


def _cudnn_ctc(given: Inputs) -> Step:
    """PyTorch hands the loss to cuDNN if the targets are joined, 32 bits wide and on the host."""
    targets, *lengths = given["labels"]
    return _torch_ctc({**given, "labels": (targets.flatten().int().cpu(), *lengths)})


_SPMM = {OURS: _spmm, "cuSPARSE": _cusparse, "scatter": _scatter, "DGL": _dgl_spmm}
_ATTENTION = {OURS: _gatv2, "unfused": _unfused, "PyG": _pyg_attention}
_SPARSE = {OURS: _sparse_conv, "gather and GEMM": _gather_and_gemm}
_CTC = {OURS: _ctc, "PyTorch": _torch_ctc, "cuDNN": _cudnn_ctc}

WORKLOADS = [
    Workload("spmm_128", partial(_graph, graph_inputs.power_law, (128,)), _SPMM, 1.2),
    Workload("spmm_16", partial(_graph, graph_inputs.power_law, (16,)), _SPMM),
    # A float32 sum of two million terms, in another order, keeps three digits.
    Workload("spmm_hub", partial(_graph, graph_inputs.hub, (128,)), _SPMM, tolerance=3e-3),
    Workload("gatv2_step", partial(_graph, graph_inputs.power_law, (4, 32)), _ATTENTION, 4, 1 / 6, 1e-3),
    Workload("sparse_conv_step", partial(_voxels, _terrain, torch.float32), _SPARSE, 3),
    Workload("sparse_conv_step_half", partial(_voxels, _terrain, torch.float16), _SPARSE, 3, None, 3e-3),
    Workload("sparse_conv_step_lidar", partial(_voxels, _sweeps, torch.float32), _SPARSE, 3),
    # PyTorch's float32 logarithms reach the thousands, which leaves its gradient three digits.
    Workload("ctc_loss_32_classes", partial(_utterances, 800, 32, 150), _CTC, 2, None, 3e-3),
    Workload("ctc_loss_5000_classes", partial(_utterances, 200, 5000, 40), _CTC, 2, None, 3e-3),
]
