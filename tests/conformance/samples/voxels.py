import numpy as np

import nervure as nv
from nervure._frameworks import apply, bridge_of
from nervure.points import RaggedTensor, Voxelization, VoxelSet, VoxelTensor
from nervure.points._position_ops import Clouds, position_convolution
from nervure.points._sparse_positions import convolve_positions
from tests.conformance.sample import Sample, integers, normal, uniform

CELLS = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1], [2, 1, 0], [-1, 0, 1], [1, 1, 1], [0, 1, 0], [0, 0, 3]])
SPLITS, OUT_SPLITS = np.array([0, 5, 8]), np.array([0, 4, 6])
FEATURES, WEIGHT, BIAS = normal(8, 3), normal(3, 2, 3, 3, 4) / 2, normal(4)
KERNEL, PLACES = normal(3, 3, 3, 3, 4) / 2, normal(8, 3, seed=2) / 2
CLOUDS = Clouds(PLACES, PLACES[2:], np.zeros(3), np.array(0.5), uniform(8), SPLITS, SPLITS, OUT_SPLITS)
# The values of coordinates decide the sizes of kernel maps, which only PyTorch's compilers can leave open.
OUTSIDE = dict.fromkeys(("tf.function", "jax.jit", "jax.vmap", "torch.vmap"), "Build the Voxel.* outside")


def on_voxels(x):
    """A new set each time, so that its structure is built by the route under test."""
    return VoxelTensor(x, CELLS, SPLITS)


def sized(weight):
    """A TensorFlow graph must know the size of a filter."""
    return bridge_of("sample", weight=weight).namespace.reshape(weight, (3, 2, 3, 3, 4))


def convolution(name, note="", onto=False, **options):
    def function(x, weight, bias):
        target = {"onto": VoxelSet(CELLS[2:], OUT_SPLITS)} if onto else {}
        return getattr(nv.points, name)(on_voxels(x), sized(weight), bias, **options, **target).features

    return Sample(f"points.{name} {note}".strip(), function, [FEATURES, WEIGHT, BIAS])


def from_coordinates(x, weight, cells, splits):
    y = VoxelTensor(x, cells, splits) * on_voxels(x)
    y = nv.points.sparse_conv3d(y, sized(weight), stride=2)
    native = bridge_of("sample", x=x).from_numpy
    return y.features, native(y.voxels.coordinates), native(y.voxels.row_splits)


def there_and_back(x, points, splits):
    grid = Voxelization(points, (1, 2, 1.5), splits)
    return grid.to_points(grid.to_voxels(x)), grid.to_voxels(x, "max").features


def half_mean(x):
    """Half precision has an op of its own. Means of four small integers are exact in it."""
    xp = bridge_of("sample", x=x).namespace
    return xp.astype(nv.points.sparse_global_pool(VoxelTensor(xp.astype(x, xp.float16), CELLS[:4])), x.dtype)


def positions(transposed):
    def function(x, kernel, bias, inputs, outputs, importance, splits, out_splits):
        ragged = RaggedTensor(x, splits), RaggedTensor(inputs, splits), RaggedTensor(outputs, out_splits)
        return convolve_positions(
            "SparseConv", *ragged, 0.5, importance, kernel, bias, np.zeros(3), True, transposed
        )

    clouds = (
        (CELLS[[0, 1, 1, 2, 3, 5, 6, 7]] / 2).astype(np.float32),
        (CELLS[[0, 0, 2, 4, 5, 6]] / 2).astype("f4"),
    )
    constants = [*clouds, uniform(6 if transposed else 8), SPLITS, OUT_SPLITS]
    name = "nn.SparseConvTranspose" if transposed else "nn.SparseConv"
    return Sample(name, function, [FEATURES, KERNEL, BIAS], constants)


def as_one_op(*arrays):
    """What the layer becomes when its positions are traced, which those of the built-in engine never are."""
    layer = {"caller": "SparseConv", "normalize": True, "transposed": False}
    return apply(position_convolution, *arrays, CLOUDS, **layer, adjoint=False)


SAMPLES = [
    Sample("points.VoxelSet", from_coordinates, [FEATURES / 2, WEIGHT], [CELLS, SPLITS], refused=OUTSIDE),
    Sample(
        "points.Voxelization", there_and_back, [FEATURES], [normal(8, 3, seed=1), SPLITS], refused=OUTSIDE
    ),
    Sample("points.Voxelization built outside", lambda x: there_and_back(x, CELLS, SPLITS), [FEATURES]),
    convolution("submanifold_conv3d"),
    convolution("sparse_conv3d", stride=2, padding=1),
    convolution("sparse_conv_transpose3d", stride=2),
    convolution("sparse_conv_transpose3d", "onto", onto=True),
    Sample(
        "points.sparse_max_pool3d",
        lambda x: nv.points.sparse_max_pool3d(on_voxels(x), 2).features,
        [FEATURES],
    ),
    Sample(
        "points.sparse_avg_pool3d",
        lambda x: nv.points.sparse_avg_pool3d(on_voxels(x), 2, 1).features,
        [FEATURES],
    ),
    Sample("points.sparse_global_pool", lambda x: nv.points.sparse_global_pool(on_voxels(x)), [FEATURES]),
    Sample(
        "points.sparse_instance_norm",
        lambda x, *affine: nv.points.sparse_instance_norm(on_voxels(x), *affine).features,
        [FEATURES, normal(3), normal(3, seed=1)],
    ),
    Sample("points.sparse_global_pool float16", half_mean, [integers(3, 4, 3).astype(np.float32)]),
    positions(False),
    positions(True),
    Sample("nn.SparseConv as one op", as_one_op, [FEATURES, KERNEL, BIAS]),
]
