"""These tests run in a process of their own, on the device that NERVURE_TEST_DEVICE names: sim or cuda."""

import os
import pickle
import warnings
from pathlib import Path

import pytest

KIND = os.environ.get("NERVURE_TEST_DEVICE")
LAUNCHES = Path(os.environ.get("NERVURE_TEST_LAUNCHES", "build/launches"))

if KIND is None:
    collect_ignore_glob = ["*"]
else:
    os.environ["TRITON_INTERPRET"] = str(int(KIND == "sim"))
    import torch

    from nervure import _device
    from nervure._device import faults, ops
    from nervure.errors import HostFallbackWarning
    from tests.gpu import interpreter, simulator

    # By default cuDNN rounds float32 to TF32, and cuBLAS may add halves up as halves.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    if KIND == "sim":
        simulator.install()
        interpreter.install()
        _device.KIND = KIND

    def pytest_sessionfinish():
        if interpreter.launches:
            LAUNCHES.mkdir(parents=True, exist_ok=True)
            (LAUNCHES / f"{os.getpid()}.pickle").write_bytes(pickle.dumps(interpreter.launches))

    @pytest.fixture(autouse=True)
    def _strict(monkeypatch):
        """A copy to the host, a result of the wrong shape and an unread fault each fail the test."""
        finished = ops._finished

        def checked(result, spec):
            assert _device.is_resident(result)
            assert all(size in (-1, got) for size, got in zip(spec.shape, result.shape, strict=True))
            return finished(result, spec)

        monkeypatch.setattr(ops, "_finished", checked)
        ops.warn_of_host.cache_clear()
        with warnings.catch_warnings():
            warnings.simplefilter("error", HostFallbackWarning)
            yield
        faults.settle()
