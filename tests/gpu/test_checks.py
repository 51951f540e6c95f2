"""Bad values on a device, and the ways in which a call can fail there."""

import numpy as np
import pytest
import torch

import nervure as nv
from nervure._device import checks, faults, resolve
from nervure._device.ops import entry
from nervure._frameworks import apply
from nervure._op import Spec, op
from nervure.errors import ArgumentError, DeviceError, DTypeError, HostFallbackWarning, TooLargeError
from tests.gpu.device import DEVICE, compare, there, waits


@op(cpu=lambda out, x, w: np.multiply(x, w, out=out))
def host_product(x: Spec, w: Spec) -> Spec:
    return Spec(x.shape, x.dtype)


@host_product.vjp("x")
def _(grad, w):
    return grad * w


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_bad_index_is_made_harmless_and_reported_later(dtype):
    ids = torch.arange(3000, dtype=dtype) % 7
    good, ids[2500] = there(ids), 7
    bad = there(ids)
    with waits() as found:
        assert checks.indices("take", "ids", good, 7).dtype == torch.int64
        safe = checks.indices("take", "ids", bad, 7)
    assert found == []
    with pytest.raises(ArgumentError, match=r"take: ids\[2500\] is 7. Use indices from 0 and below 7"):
        faults.settle()
    assert safe.tolist() == [*ids[:2500].tolist(), 0, *ids[2501:].tolist()]


@pytest.mark.parametrize(
    ("splits", "wrong"),
    [([1, 2, 5], "0. is 1"), ([0, 3, 2, 5], "2. is 2"), ([0, 9], "1. is 9"), ([0, -1, 5], "1. is -1")],
)
def test_bad_offsets_become_one_row(splits, wrong):
    safe = checks.offsets("sum", "splits", there(np.array(splits)), 5)
    with pytest.raises(ArgumentError, match=f"splits.{wrong}. The offsets must rise from 0 to 5"):
        faults.settle()
    assert safe.tolist() == [0] * (len(splits) - 1) + [5]


@pytest.mark.parametrize("splits", [[0], [0, 0], [0, 2, 2, 5], list(range(2000))])
def test_good_offsets_are_kept(splits):
    assert checks.offsets("sum", "splits", there(np.array(splits)), splits[-1]).tolist() == splits


def test_the_next_op_raises_and_the_device_stays_usable():
    x = there(np.ones(3))
    checks.later(there(np.array([True, False, False])), "length {position} is too long.")
    torch.get_device_module(x.device).synchronize()
    with pytest.raises(ArgumentError, match="length 1 is too long"):
        apply(host_product, x, x)
    with pytest.warns(HostFallbackWarning):
        assert apply(host_product, x, x).tolist() == [1, 1, 1]


def test_an_op_with_no_gpu_form_runs_on_the_host_and_warns_once():
    weights = np.arange(4, dtype=np.float32)

    def twice(x):
        return apply(host_product, apply(host_product, x, weights), weights)

    with pytest.warns(HostFallbackWarning, match="host_product has no GPU form") as caught:
        compare(twice, [np.ones(4)], most_waits=None)
    assert len(caught) == 1


def test_mixing_devices_names_the_arguments():
    with pytest.raises(DTypeError, match=f"input is on cpu, weight is on {DEVICE}"):
        nv.dense.linear(torch.ones(2, 3), there(torch.ones(4, 3)))


def test_running_out_of_memory_names_the_op_and_is_still_pytorchs_error(monkeypatch):
    def exhausted(*arguments):
        raise torch.OutOfMemoryError("Tried to allocate 80 GiB.")

    monkeypatch.setattr("nervure._device.ops.entry_of", lambda op: entry("PyTorch")(exhausted))
    with pytest.raises(TooLargeError, match=f"host_product: {DEVICE} is out of memory.*24 bytes") as caught:
        apply(host_product, there(np.ones(3)), np.ones(3))
    assert isinstance(caught.value, torch.OutOfMemoryError)


def test_devices_are_resolved_or_refused():
    assert [resolve("to", x) for x in (None, "cpu", torch.device("cpu"))] == [None] * 3
    assert {str(resolve("to", x)) for x in ("cuda", "cuda:0", 0, torch.device(DEVICE))} == {DEVICE}
    with pytest.raises(DeviceError, match="'cuda:99', but the GPUs here are numbered from 0"):
        resolve("to", "cuda:99")
    with pytest.raises(ArgumentError, match="device must be 'cpu', 'cuda'"):
        resolve("to", "gpu")
