import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    "modules",
    [
        "nervure.points nervure.torch.nn",
        "nervure.compat.open3d.ml.torch.ops nervure.compat.open3d.ml.torch.layers"
        " --contrib nervure.compat.open3d.ml.contrib",
    ],
    ids=["native", "compat"],
)
def test_results_recorded_from_open3d(shared, modules):
    command = [sys.executable, shared / "golden/replay_points.py", *modules.split(), shared / "golden/points"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.strip() == "197 passed, 0 failed", done.stdout + done.stderr
