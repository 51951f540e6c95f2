"""The clouds of Open3D's sparse layers on a GPU.

Comparing a cloud's values would make the host wait at every layer. So a user's tensor is known again by its
identity and PyTorch's count of the writes to it, and its values are compared late, on the device.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from nervure._device import checks
from nervure._device.ops import entry
from nervure._device.tensors import download, spec_of, upload
from nervure._frameworks.placement import build, gpu_of, moved
from nervure._op import Array, Spec
from nervure.points._cpu.kernel_map import Pairs
from nervure.points._gpu.kernel_map import dealt, inverse
from nervure.points._gpu.voxel_set import numbers, owners
from nervure.points._position_ops import Clouds, Link
from nervure.points._sparse_maps import KernelMap, builder
from nervure.points._sparse_neighbours import Cloud
from nervure.points._voxel_set_ops import occupied_voxels

_mirrors = WeakIdKeyDictionary()


def _stamp(tensor: Tensor) -> tuple[Any, ...] | None:
    """What changes when the tensor does. One made in inference mode counts no writes."""
    return None if tensor.is_inference() else (tensor._version, tensor.data_ptr(), tensor.stride())


def _mirrored(array: Array, owner: Array) -> Array:
    """A few numbers on the host, copied once for each state of their `owner`, if they have one."""
    if gpu_of(array) is None:
        return array
    if owner is None or (stamp := _stamp(owner)) is None:
        return download(array)
    if _mirrors.get(owner, (None,))[0] != stamp:
        _mirrors[owner] = stamp, download(array)
    return _mirrors[owner][1]


def _bits(positions: Tensor) -> Tensor:
    """Under which NaN equals itself."""
    return positions.view(torch.int64 if positions.dtype is torch.float64 else torch.int32)


class DeviceCloud(Cloud):
    @staticmethod
    def spec(positions: Any) -> Spec:
        return spec_of(positions)

    def _copied(self, positions: Tensor) -> Tensor:
        self._stamp = _stamp(positions)
        return positions.clone(memory_format=torch.contiguous_format)

    def _equals(self, positions: Tensor, owned: bool) -> bool:
        if positions.shape != self.positions.shape or positions.device != self.positions.device:
            return False
        same = _bits(positions) == _bits(self.positions)
        if owned and self._stamp is not None and _stamp(positions) == self._stamp:
            checks.later(
                same,
                "A sparse layer's positions were changed where PyTorch cannot see it, as through .data, and "
                "their old kernel map was used. Pass a new tensor.",
            )
            return True
        self._stamp = _stamp(positions) if (equal := bool(download(same.all()))) else None
        return equal

    def _snapped(self) -> tuple[Tensor, np.ndarray, float, float]:
        places = self.positions.double() / self.voxel_size
        if not len(places):
            return places, np.zeros(3), 0, 1
        phase = places[0] - places[0].floor()
        places = places - phase
        cells = (places + 0.5).floor()
        figures = download(torch.stack([*phase, (places - cells).abs().max(), places.abs().max()]))
        return cells, figures[:3], float(figures[3]), float(figures[4]) + 1

    def _sorted(self, cells: Tensor) -> tuple[Tensor, Tensor, KernelMap | None]:
        cells, order, index = build(builder(), occupied_voxels, cells, np.ones(1), self.splits)
        if len(order) == len(index):
            return cells, inverse(index).int(), None
        return cells, order, KernelMap.onto(index, len(order))

    @cached_property
    def distinct(self) -> tuple[Tensor, np.ndarray, KernelMap | None]:
        bits = _bits(self.positions)
        if not len(bits):
            return self.positions, self.splits, None
        items = owners(upload(self.splits, bits.device), len(bits))
        rows = torch.cat([items[:, None], bits], 1)
        rows, index, repeats = rows.unique(dim=0, return_inverse=True, return_counts=True)
        if download((repeats * repeats).sum()) <= 2 * len(bits):
            return self.positions, self.splits, None
        splits = download(torch.searchsorted(rows[:, 0].contiguous(), numbers(len(self.splits), rows)))
        positions = rows[:, 1:].to(bits.dtype).contiguous().view(self.positions.dtype)
        return positions, splits, KernelMap.onto(index, len(rows))

    @staticmethod
    def nearest_pairs(
        points: Tensor,
        centres: Tensor,
        index: Tensor,
        splits: Tensor,
        offset: np.ndarray,
        extent: Any,
        side: int,
    ) -> Pairs:
        # Every step rounds as on the CPU, so a point on a border goes the same way.
        rows = owners(splits, len(index))
        place = (points[index] - centres[rows]) * float(1 / extent) * side + upload(offset, index.device)
        place = (place + side // 2 - (0 if side % 2 else 0.5)).nan_to_num().clamp(0, side - 1)
        x, y, z = (place.long() + (place.frac() >= 0.5)).T
        ptr, places, order = dealt(len(centres), side**3, rows, x + side * (y + side * z))
        outputs, taps, edges = (numbers(count, ptr, torch.int32) for count in (len(centres), side**3, 0))
        return Pairs(outputs, taps, ptr, places, index[order], edges)


def link(caller: str, clouds: Clouds, owners: Clouds | None, like: Array, *layer: Any) -> Link:
    """As `Link`, for features on a GPU. `owners` are the user's own arrays, of which `clouds` are views."""
    owners = owners or Clouds(*[None] * len(clouds))
    small = "offset", "voxel_size", "feature_splits", "inp_splits", "out_splits"
    clouds = clouds._replace(**{x: _mirrored(getattr(clouds, x), getattr(owners, x)) for x in small})
    device = gpu_of(clouds.inp_positions) or gpu_of(clouds.out_positions)
    if device is None:  # the map is built where the positions are, and then copied once
        return Link(caller, clouds, like, *layer, owners[:2])  # type: ignore[call-arg]
    kept = tuple(None if gpu_of(x) is None else owner for x, owner in zip(clouds[:2], owners, strict=False))
    clouds = Clouds(moved(clouds[0], device), moved(clouds[1], device), *clouds[2:])
    return Link(caller, clouds, like, *layer, kept, DeviceCloud)  # type: ignore[call-arg]


@entry("Triton")
def position_convolution(
    _: Spec, x: Tensor, kernel: Tensor, bias: Tensor | None, clouds: Clouds,
    *, caller: str, normalize: bool, transposed: bool, adjoint: bool,
) -> Tensor:  # fmt: skip
    way = link(caller, clouds, None, x, len(kernel), normalize, transposed)
    return way.convolve(x, kernel.mT if adjoint else kernel, bias, transposed != adjoint)


@entry("Triton")
def position_filter_gradient(
    _: Spec, x: Tensor, upstream: Tensor, clouds: Clouds,
    *, caller: str, normalize: bool, transposed: bool, side: int,
) -> Tensor:  # fmt: skip
    return link(caller, clouds, None, x, side, normalize, transposed).filter_gradient(x, upstream, transposed)
