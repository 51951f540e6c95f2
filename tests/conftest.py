import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import nervure as nv

# No deadline: an example may have to compile a kernel.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def shared():
    """The folder of reference data and recorded cases, which is not part of the repository."""
    folder = Path(os.environ.get("NERVURE_SHARED", Path(__file__).parents[2] / "shared"))
    if not folder.is_dir():
        pytest.skip("no reference data: set NERVURE_SHARED to its folder")
    return folder


@pytest.fixture(autouse=True)
def _same_start():
    threads = nv.get_num_threads()
    nv.manual_seed(0)
    yield
    nv.set_num_threads(threads)
