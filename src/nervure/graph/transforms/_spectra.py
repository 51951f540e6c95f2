"""Positional encodings, and the spectrum of the normalised Laplacian."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.eager import eager
from nervure._op import Array
from nervure._runtime.precision import is_float
from nervure.errors import ArgumentError
from nervure.graph._arguments import check_room, homogeneous, whole
from nervure.graph._batch import unbatch
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation
from nervure.graph.transforms import _parts

_DENSE_UP_TO = 256  # nodes, below which LAPACK is quicker than setting up anything sparse
_ENTRIES_PER_BLOCK = 1 << 23


def _matrix(src: np.ndarray, dst: np.ndarray, values: np.ndarray, nodes: int) -> Any:
    """A dense array if small, else a sparse one. Repeated entries add up."""
    if nodes <= _DENSE_UP_TO:
        return np.bincount(src * nodes + dst, values, nodes**2).reshape(nodes, nodes).astype(np.float64)
    from scipy import sparse

    return sparse.csr_array((values, (src, dst)), (nodes, nodes))


def _edge_scalars(caller: str, g: Graph, name: str) -> np.ndarray:
    weights = bridge_of(caller, weights=g.edata[name]).to_numpy(g.edata[name])
    if weights.size != len(weights) or not (weights.dtype.kind in "biu" or is_float(weights.dtype)):
        raise ArgumentError(
            f"{caller}: feature {name!r} must be one number an edge, got {weights.dtype}{weights.shape}."
        )
    return weights.reshape(-1).astype(np.float64)


@eager
def random_walk_pe(g: Graph, k: int, eweight_name: str | None = None) -> Array:
    """(nodes, k) float32: the chances that a walk from each node is back there after 1 to `k` steps."""
    old, k = homogeneous("random_walk_pe", g), whole("random_walk_pe", "k", k, 1)
    nodes = old.num_src
    check_room("random_walk_pe", nodes * k, "entries", 4)
    step = _matrix(old.src, old.dst, np.ones(old.num_edges), nodes)
    if eweight_name is not None:  # as in DGL, the total weight of a repeated pair counts once for each repeat
        step = step * _matrix(old.src, old.dst, _edge_scalars("random_walk_pe", g, eweight_name), nodes)
    step = step * (1 / (step.sum(1) + 1e-30))[:, None]
    step, back = (step, step.T) if nodes <= _DENSE_UP_TO else (step.tocsr(), step.T.tocsr())
    # A walk out and a walk back meet half way, so neither spreads over more than k / 2 steps.
    result, rows = np.empty((nodes, k), np.float32), max(_DENSE_UP_TO, _ENTRIES_PER_BLOCK // max(nodes, 1))
    result[:, 0] = step.diagonal()
    for first in range(0, nodes, rows):
        out, home = step[first : first + rows], back[first : first + rows]
        for length in range(2, k + 1):
            if length > 2:
                out, home = (out @ step, home) if length % 2 else (out, home @ back)
            result[first : first + rows, length - 1] = (out * home).sum(1)
    return g._asarray(result)


def _iterated(matrix: Any, count: int, *, symmetric: bool, largest: bool) -> tuple[np.ndarray, np.ndarray]:
    from scipy.sparse import linalg

    nodes = matrix.shape[0]
    solve, lowest = (linalg.eigsh, "SA") if symmetric else (linalg.eigs, "SR")
    limits = {"tol": 1e-6} if symmetric else {"tol": 1e-3, "maxiter": 500}  # a directed cycle never settles
    start, room = np.random.default_rng(0).standard_normal(nodes), min(nodes, max(4 * count, 40))
    try:
        return solve(matrix, count, which="LM" if largest else lowest, v0=start, ncv=room, **limits)
    except linalg.ArpackNoConvergence:
        raise ArgumentError(
            f"the Laplacian's eigenvalues did not converge on this graph of {nodes} nodes. "
            "Make it undirected with to_bidirected, or work on subgraphs."
        ) from None


def _eigenpairs(old: Relation, count: int, *, largest: bool) -> tuple[np.ndarray, np.ndarray]:
    """The real parts of the Laplacian's `count` lowest eigenpairs, or of those of largest magnitude."""
    nodes = old.num_src
    scale = np.maximum(np.bincount(old.dst, minlength=nodes), 1) ** -0.5
    loops = np.arange(nodes)
    values = np.concatenate([np.ones(nodes), -scale[old.src] * scale[old.dst]])
    laplacian = _matrix(np.concatenate([loops, old.src]), np.concatenate([loops, old.dst]), values, nodes)
    symmetric = abs(laplacian - laplacian.T).max() < 1e-12
    if nodes <= _DENSE_UP_TO or 4 * count > nodes:
        check_room("lap_pe", nodes**2, "entries in its workspace", 32)
        dense = laplacian if nodes <= _DENSE_UP_TO else laplacian.toarray()
        values, vectors = (np.linalg.eigh if symmetric else np.linalg.eig)(dense)
    else:
        # ARPACK's tolerance is relative, so the spectrum is moved away from 0.
        shift = 0.0 if largest else 1.0
        shifted = laplacian + _matrix(loops, loops, np.full(nodes, shift), nodes)
        values, vectors = _iterated(shifted, count, symmetric=symmetric, largest=largest)
        values = values - shift
    order = np.argsort(-abs(values) if largest else values, kind="stable")[:count]
    return values[order].real, vectors[:, order].real


@eager
def lap_pe(g: Graph, k: int, padding: bool = False, return_eigval: bool = False) -> Any:
    """(nodes, k) float32: the normalised Laplacian's lowest eigenvectors but the first, with random signs.

    With `return_eigval`, gives (vectors, values). A graph of `k` nodes or fewer has too few, and gets zero
    vectors and NaN values for the rest. As in DGL 2.3, that happens whatever `padding` says.
    """
    old, k = homogeneous("lap_pe", g), whole("lap_pe", "k", k, 1)
    check_room("lap_pe", (old.num_src + 1) * k, "entries", 4)
    vectors, values = np.zeros((old.num_src, k), np.float32), np.full(k, np.nan, np.float32)
    if (found := min(k, old.num_src - 1)) > 0:
        lowest, modes = _eigenpairs(old, found + 1, largest=False)
        signs = 1 - 2 * _parts.random_numbers(g).integers(2, size=found)
        values[:found], vectors[:, :found] = lowest[1:], modes[:, 1:] * signs
    return (g._asarray(vectors), g._asarray(values)) if return_eigval else g._asarray(vectors)


@eager
def laplacian_lambda_max(g: Graph) -> list[float]:
    """The largest eigenvalue of the normalised Laplacian of each graph in a batch, or 0 if it is empty."""
    homogeneous("laplacian_lambda_max", g)
    members = [each._relation for each in unbatch(g)]
    return [float(_eigenpairs(each, 1, largest=True)[0][0]) if each.num_src else 0.0 for each in members]
