"""Each framework brings its own LLVM, OpenMP or protobuf, and a clash between two aborts the process."""

import itertools
import subprocess
import sys

import pytest

STEPS = {
    "nervure": "import numpy, nervure as nv; x = numpy.ones((512, 512), 'f4'); nv.dense.relu(x)",
    "torch": "import torch, torch._dynamo; torch.ones(512, 512).exp()",
    "tensorflow": "import tensorflow as tf; tf.exp(tf.ones(9))",
    "jax": "import jax; jax.numpy.exp(1.0)",
}
TOGETHER = """
gelu = nv.dense.gelu
for y in gelu(torch.tensor(x)), tf.function(gelu)(tf.constant(x)), jax.jit(gelu)(x):
    assert (numpy.asarray(y) == gelu(x)).all()
"""


def run(source):
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-2000:]


# In these four orders each comes first once, and both before and after each of the others.
@pytest.mark.slow
@pytest.mark.parametrize("order", [*itertools.permutations(STEPS)][::7], ids="-".join)
def test_no_order_of_imports_aborts(order):
    run("\n".join([*map(STEPS.get, order), TOGETHER]))


def test_no_framework_is_imported_before_one_of_its_arrays_is_seen():
    run(f"{STEPS['nervure']}; import sys; assert not {{'jax', 'tensorflow', 'torch'}} & set(sys.modules)")
