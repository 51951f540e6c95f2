"""Two ranks, each with its model on a device."""

import json
from unittest import mock

import pytest
import torch

import nervure as nv
from tests.cli.samples import write_graph, write_images
from tests.distributed.ranks import on_ranks
from tests.gpu import conftest, simulator  # noqa: F401, since a rank needs the device that it installs
from tests.gpu.device import DEVICE, SIMULATED

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not SIMULATED and torch.cuda.device_count() < 2, reason="NCCL needs a GPU for each rank"
    ),
]
LINES = ["parts --model gcn", "parts --model gin --fanouts 2,2 --lr 1e-4", "images --model mlp --hidden 8"]


def losses(folder):
    from nervure._cli import main
    from nervure._ranks import barrier, collectives

    if SIMULATED:  # Gloo stands in for NCCL, and carries the same memory
        as_bytes = collectives._bytes
        collectives._bytes = lambda x: as_bytes(simulator.memory_of(x) if simulator.is_simulated(x) else x)
    found = []
    for line in LINES:
        for device in ("cpu", DEVICE.partition(":")[0]):
            flags = f"--epochs 2 --device {device} --out {folder}/run"
            assert main(f"train {folder}/{line} {flags}".split()) == 0
            barrier()
            found.append(json.loads((folder / "run/metrics.json").read_text())["test_loss"])
    with mock.patch.object(torch.get_device_module(DEVICE), "get_device_properties") as properties:
        properties.return_value.uuid = "the same"
        model = nv.nn.Linear(2, 2).to(DEVICE)
        with pytest.raises(nv.errors.DeviceError, match="ranks 0 and 1 are on the same GPU"):
            nv.fit(model, [], loss=nv.dense.mse_loss, optimizer=nv.optim.SGD(model.parameters(), 1))
    return found


def test_the_command_gives_the_cpus_losses(tmp_path):
    from nervure._cli import main

    pytest.importorskip("pymetis")
    write_graph(tmp_path / "graph")
    write_images(tmp_path / "images")
    assert main(f"partition {tmp_path}/graph --parts 2 --out {tmp_path}/parts".split()) == 0
    found = on_ranks(2, losses, tmp_path)[0]
    assert found[1::2] == pytest.approx(found[::2], rel=2e-3)
