"""The recurrent op on a GPU: cuDNN if it has the form, and otherwise the composed cell, a step at a time.

cuDNN's backward pass needs a record that no output can declare. So the forward pass runs on PyTorch's tape,
and hangs that on the memory of `history`, to live as long as it does. A backward pass that finds no tape runs
the forward one again. The values of `gates` and `history` are never read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nervure._device.ops import entry
from nervure._device.tensors import DTYPES
from nervure._op import Spec
from nervure.sequence._cpu.recurrent import Operands
from nervure.sequence._gpu import cudnn
from nervure.sequence._gpu.lengths import checked
from nervure.sequence._recurrent_composed import composed

_TAPE = "_nervure_tape"


class _Tape(NamedTuple):
    leaves: Operands
    results: tuple[Tensor, ...]


@contextmanager
def _with_autograd() -> Iterator[None]:
    """PyTorch calls a registered operator with autograd's dispatch turned off."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False):
        yield


def _forward(operands: tuple[Any, ...], recorded: bool, *, cell: str, **form: Any) -> _Tape:
    *arrays, lengths = operands
    if lengths is not None:
        steps, batch, _ = arrays[0].shape
        lengths = checked(cell.partition("_")[0], "lengths", lengths, batch, steps, arrays[0].device)
    leaves = Operands._make(
        [*[x if x is None else x.detach().requires_grad_(recorded) for x in arrays], lengths]
    )
    with _with_autograd(), torch.set_grad_enabled(recorded):
        if cudnn.covers(leaves, cell, form["activation"], form["recurrent_activation"]):
            return _Tape(leaves, cudnn.run(leaves, cell, form["activation"], form["reverse"]))
        return _Tape(leaves, composed(leaves, cell=cell, **form))


@entry("PyTorch", on_host=("lengths",), strided=True)
def recurrence(
    specs: tuple[Spec, ...], *operands: Any, saves: str, interval: int, **form: Any
) -> list[Tensor]:
    recorded = bool(saves) and interval > len(operands[0])
    tape = _forward(operands, recorded, **form)
    # Copies, since the tape reads the results, and a state may be the one that was given.
    results = [x.clone(memory_format=torch.contiguous_format) for x in tape.results]
    for spec in specs[len(results) :]:
        results.append(torch.zeros(spec.shape, dtype=DTYPES[spec.dtype], device=results[0].device))
    if recorded and results[-1].numel():
        setattr(results[-1].untyped_storage(), _TAPE, tape)
    return results


@entry("PyTorch", on_host=("lengths",), strided=True)
def recurrence_grad(
    specs: tuple[Spec, ...], d_output: Tensor | None, d_h: Tensor | None, d_c: Tensor | None, gates: Tensor,
    history: Tensor, *operands: Any, wanted: tuple[int, ...], saves: str, interval: int, **form: Any,
) -> list[Tensor]:  # fmt: skip
    leaves, results = vars(history.untyped_storage()).pop(_TAPE, None) or _forward(operands, True, **form)
    pairs = zip(results, (d_output, d_h, d_c), strict=False)
    seeds = [(y, grad.to(y.dtype)) for y, grad in pairs if grad is not None and y.requires_grad]
    places, found = [place for place, want in enumerate(wanted) if want], {}
    if seeds and places:
        ys, grads = zip(*seeds, strict=True)
        with _with_autograd():
            by_leaf = torch.autograd.grad(ys, [leaves[place] for place in places], grads, allow_unused=True)
        # A state that takes no step gets the very gradient that was given.
        found = {place: x.clone() for place, x in zip(places, by_leaf, strict=True) if x is not None}
    return [found[i] if i in found else history.new_zeros(spec.shape) for i, spec in enumerate(specs)]
