"""QM9: small molecules and their quantum-chemical properties. Each graph is built when it is asked for."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.data._dataset import Transform
from nervure.data._download import PathLike, dgl_url, download
from nervure.data._published import Arrays, Published, check_rows
from nervure.io._files import File
from nervure.io._graph_data import checked_indices
from nervure.io._npy import read_members


class _QM9(Published):
    _file: str

    @property
    def npz_path(self) -> str:
        return os.path.join(self.raw_dir, self._file)

    def _download(self) -> None:
        self.download()  # `raw_path` is not used

    def download(self) -> None:
        download(str(self.url), self.npz_path, overwrite=False)

    def _offsets(self, counts: np.ndarray, what: str, **arrays: np.ndarray) -> np.ndarray:
        """Where each molecule starts in `arrays`, which have a row for each of its atoms or bonds."""
        file = File.at(self.npz_path)
        offsets = np.concatenate(
            [[0], np.cumsum(checked_indices(file, f"the {what}' counts", counts, 2**31))]
        )
        check_rows(file, offsets[-1], what, **arrays)
        return offsets


class QM9Dataset(_QM9):
    """Atoms within `cutoff` ångströms are joined, and have a position `R` (N, 3) and a charge `Z` (N,).

    An item is a graph and the properties `label_keys` (K,), such as "mu", "gap" or "U0".
    """

    _file = "qm9_eV.npz"

    def __init__(
        self, label_keys: Sequence[str], cutoff: float = 5.0, raw_dir: PathLike | None = None,
        force_reload: bool = False, verbose: bool = False, transform: Transform = None,
        *, framework: str | None = None,
    ) -> None:  # fmt: skip
        self.label_keys, self.cutoff = label_keys, cutoff
        self.num_labels = self.num_classes = self.num_tasks = len(label_keys)
        super().__init__(
            "qm9", dgl_url(f"dataset/{self._file}"), raw_dir, force_reload, verbose, transform, framework
        )

    def process(self) -> None:
        file = File.at(self.npz_path)
        self.N, self.R, self.Z = read_members(file, ("N", "R", "Z")).values()
        self.N_cumsum = self._offsets(self.N, "atoms", R=self.R, Z=self.Z)
        labels = read_members(file, self.label_keys)
        check_rows(file, len(self.N), "molecules", **labels)
        self.label = np.stack([labels[key] for key in self.label_keys], axis=1)

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, idx: Any) -> tuple[Any, Array]:
        place = self._place(idx)
        atoms = slice(*self.N_cumsum[place : place + 2])
        positions = self.R[atoms]
        near = np.linalg.norm(positions[:, None] - positions, axis=-1) <= self.cutoff
        np.fill_diagonal(near, False)
        src, dst = np.nonzero(near)
        ndata: Arrays = {"R": positions.astype(np.float32), "Z": self.Z[atoms].astype(np.int64)}
        g = self._graph(src, dst, len(positions), ndata, idtype="int32")
        return self._transformed(g), self._array(self.label[place].astype(np.float32))


class QM9EdgeDataset(_QM9):
    """Bonds are edges, with `edata["edge_attr"]` (E, 4); atoms have `pos` (N, 3) and `attr` (N, 11).

    An item is a graph and the properties `label_keys` (K,), or by default all of `keys`, as (1, 19).
    """

    _file = "qm9_edge.npz"
    keys = (
        *("mu", "alpha", "homo", "lumo", "gap", "r2", "zpve", "U0", "U", "H", "G", "Cv"),
        *("U0_atom", "U_atom", "H_atom", "G_atom", "A", "B", "C"),
    )

    def __init__(
        self, label_keys: Sequence[str] | None = None, raw_dir: PathLike | None = None,
        force_reload: bool = False, verbose: bool = True, transform: Transform = None,
        *, framework: str | None = None,
    ) -> None:  # fmt: skip
        for key in label_keys or ():
            check_choice("QM9EdgeDataset", "label_keys", key, self.keys)
        self.label_keys = None if label_keys is None else [self.keys.index(key) for key in label_keys]
        self.num_labels = self.num_tasks = len(self.keys if label_keys is None else label_keys)
        url = dgl_url(f"dataset/{self._file}")
        super().__init__("qm9Edge", url, raw_dir, force_reload, verbose, transform, framework)

    def process(self) -> None:
        self.load()  # which subclasses, such as the SE(3)-Transformer's, extend

    def load(self) -> None:
        file = File.at(self.npz_path)
        self.n_node, self.n_edge, self.targets = read_members(file, ("n_node", "n_edge", "targets")).values()
        atoms, bonds = (
            read_members(file, ("node_pos", "node_attr")),
            read_members(file, ("src", "dst", "edge_attr")),
        )
        (self.node_pos, self.node_attr), (self.src, self.dst, self.edge_attr) = atoms.values(), bonds.values()
        self.n_cumsum = self._offsets(self.n_node, "atoms", **atoms)
        self.ne_cumsum = self._offsets(self.n_edge, "bonds", **bonds)
        check_rows(file, len(self.n_node), "molecules", n_edge=self.n_edge, targets=self.targets)

    def __len__(self) -> int:
        return len(self.n_node)

    def __getitem__(self, idx: Any) -> tuple[Any, Array]:
        place = self._place(idx)
        atoms, bonds = (slice(*offsets[place : place + 2]) for offsets in (self.n_cumsum, self.ne_cumsum))
        ndata = {
            "pos": self.node_pos[atoms].astype(np.float32),
            "attr": self.node_attr[atoms].astype(np.float32),
        }
        edata = {"edge_attr": self.edge_attr[bonds].astype(np.float32)}
        g = self._graph(self.src[bonds], self.dst[bonds], self.n_node[place], ndata, edata)
        return self._transformed(g), self._array(self.targets[place][self.label_keys].astype(np.float32))
