import numpy as np

import nervure as nv
from nervure import points as ops
from tests.conformance.sample import Sample, integers, normal, uniform

POINTS, QUERIES, FEATURES = uniform(40, 3), uniform(7, 3), normal(40, 4)
SPLITS, QUERY_SPLITS, LENGTHS = np.array([0, 30, 40]), np.array([0, 4, 7]), np.array([30, 10])
# A search by radius lists a row in the order of its tree, which is that of the indices only in a small item.
FEW, FEW_SPLITS = POINTS[:24], np.array([0, 24, 40])
RADIUS = np.array(0.4, np.float32)  # an array, so that the routes trace it
CLOUDS, CENTRES = uniform(2, 30, 3), uniform(2, 5, 3)
BOXES = uniform(6, 5) + np.float32([0, 0, 1, 1, 0])

INDEX, ROWS, _ = ops.fixed_radius_search(POINTS, QUERIES, 0.4)
ENTRIES = len(INDEX)
PADDED = np.append(INDEX, np.full(9, -1, INDEX.dtype))
POOLED = ops.voxel_pooling(POINTS, FEATURES, 0.4, size=30).pooled_positions


def sample(name, function, inputs=(), constants=(), **options):
    options = {"half": False} | options
    return Sample(f"points.{name}", function, list(inputs), list(constants), **options)


def called(name, inputs, constants, *more, **options):
    function = getattr(ops, name.split()[0])
    return sample(name, lambda *xs: function(*xs, *more), inputs, constants, **options)


def both(name, function, size, inputs=(), constants=(), **options):
    """With and without padding. `function` takes the size first."""
    return [
        sample(name, lambda *xs: function(None, *xs), inputs, constants, sized=False, **options),
        sample(f"{name} padded", lambda *xs: function(size, *xs), inputs, constants, **options),
    ]


def knn(size, points, queries, splits, query_splits):
    return ops.knn_search(points, queries, 3, splits, query_splits, return_distances=True, size=size)


def within_radii(size, points, queries, radii):
    options = {"return_distances": True, "normalize_distances": True, "metric": "L1"}
    return ops.radius_search(points, queries, radii, index_dtype=np.int64, size=size, **options)


def indexed(size, points, splits, queries, query_splits):
    index = ops.SearchIndex(points, splits)
    near = index.knn(None, 2, ignore_query_point=True, size=size)
    return near, index.radius(queries, 0.3, query_splits, size=size)


def kept_index(size, queries):
    return KEPT.knn(queries, 2, size=size)


KEPT = ops.SearchIndex(POINTS)

SEARCHES = [
    *both("knn_search", knn, 25, [], [POINTS, QUERIES, SPLITS, QUERY_SPLITS]),
    *both("radius_search", within_radii, 150, [], [FEW, QUERIES, uniform(7)]),
    *both(
        "fixed_radius_search",
        lambda size, *xs: ops.fixed_radius_search(*xs, return_distances=True, size=size),
        ENTRIES + 3,
        constants=[FEW, QUERIES, RADIUS],
    ),
    *both("SearchIndex", indexed, 80, [], [POINTS, FEW_SPLITS, QUERIES, QUERY_SPLITS]),
    *both("SearchIndex kept", kept_index, 14, [], [QUERIES]),
    called("build_spatial_hash_table", [], [POINTS, RADIUS, SPLITS]),
    called("furthest_point_sampling", [], [CLOUDS], 4),
    called("ball_query", [], [CLOUDS, CENTRES, RADIUS], 6),
    called("three_nn", [], [CENTRES, CLOUDS]),
]


def ragged(values, splits):
    rows = ops.RaggedTensor.from_row_splits(values, splits)
    return (rows * rows + 1).values


RAGGED = [
    sample("invert_neighbors_list", lambda *xs: ops.invert_neighbors_list(40, *xs), [], [INDEX, ROWS]),
    sample(
        "invert_neighbors_list padded",
        lambda *xs: ops.invert_neighbors_list(40, *xs),
        constants=[PADDED, ROWS, normal(len(PADDED), 2)],
    ),
    called("reduce_subarrays_sum", [], [FEATURES, SPLITS]),
    called("ragged_to_dense", [], [FEATURES, SPLITS], 12, 0.5),
    called("ragged_to_dense padded", [], [PADDED, ROWS], 5, -1),
    sample("RaggedTensor", ragged, [FEATURES], [SPLITS], half=True),
]


def pooling(position_fn, feature_fn):
    def forward(size, features, positions, side):
        return ops.voxel_pooling(positions, features, side, position_fn, feature_fn, size=size)

    def backward(upstream, positions, features, pooled):
        return ops.voxel_pooling_grad(positions, features, 0.4, pooled, upstream, "average", feature_fn)

    return [
        *both(f"voxel_pooling {feature_fn}", forward, 30, [FEATURES], [POINTS, RADIUS]),
        sample(
            f"voxel_pooling_grad {feature_fn}",
            backward,
            [normal(30, 4)],
            [POINTS, FEATURES, POOLED[::-1].copy()],
        ),
    ]


VOXELS = [
    *both(
        "voxelize",
        lambda size, *xs: ops.voxelize(*xs, [0.0, 0.0, 0.0], [1.0, 1.0, 0.7], 3, size=size),
        30,
        constants=[POINTS, SPLITS, np.float32([0.5, 0.4, 0.3])],
    ),
    *pooling("average", "average"),
    *pooling("center", "max"),
    *pooling("nearest_neighbor", "nearest_neighbor"),
    *both(
        "subsample",
        lambda size, *xs: ops.subsample(*xs, size=size),
        30,
        [],
        [POINTS, FEATURES, integers(3, 40), RADIUS],
    ),
    *both(
        "subsample_batch",
        lambda size, *xs: ops.subsample_batch(*xs, sampleDl=0.4, max_p=9, size=size),
        20,
        constants=[POINTS, LENGTHS, FEATURES],
    ),
    *both("grid_subsampling", lambda size, x: ops.grid_subsampling(x, 0.4, size=size), 30, [], [POINTS]),
    *both(
        "batch_grid_subsampling",
        lambda size, *xs: ops.batch_grid_subsampling(*xs, size=size),
        40,
        constants=[POINTS, LENGTHS, RADIUS],
    ),
]

THREE, EIGHT = [integers(6, 2, 5, 3), uniform(2, 5, 3)], [integers(27, 2, 8, 5), uniform(2, 8, 5)]
GRID, COORDS = normal(2, 4, 3, 3, 3), 2 * uniform(2, 3, 5)

INTERPOLATIONS = [
    called("three_interpolate", [normal(2, 4, 6)], THREE),
    called("three_interpolate_grad", [normal(2, 4, 5)], THREE, 6),
    sample(
        "trilinear_devoxelize_forward",
        lambda grid, coords: ops.trilinear_devoxelize_forward(3, True, coords, grid),
        [GRID],
        [COORDS],
    ),
    sample("trilinear_devoxelize", lambda x, at: ops.trilinear_devoxelize(at, x, 3, False), [GRID], [COORDS]),
    called("trilinear_devoxelize_backward", [normal(2, 4, 5)], EIGHT, 3),
    called("trilinear_devoxelize_grad", [normal(2, 4, 5)], EIGHT, 3),
]

BOXING = [
    *both("nms", lambda size, *xs: ops.nms(*xs, size=size), 6, [], [BOXES, uniform(6), RADIUS]),
    called("iou_bev_cpu", [], [BOXES, BOXES[:2]]),
    called("iou_3d_cpu", [], [uniform(4, 7), uniform(3, 7)]),
    called("roi_pool", [], [CLOUDS, uniform(2, 3, 7), normal(2, 30, 2)], 4),
]

FILTERS, UPSTREAM, OFFSET = normal(2, 3, 2, 4, 5) / 4, normal(7, 5), np.zeros(3, np.float32)
EXTENTS, NONE = np.float32([[0.8]]), np.zeros(0, np.float32)


def continuous(filters, x, points, queries, extents, index, weights, rows):
    return ops.continuous_conv(filters, queries, extents, OFFSET, points, x, NONE, index, weights, rows)


def continuous_filter(x, upstream, points, queries, importance, index, rows):
    return ops.continuous_conv_backprop_filter(
        FILTERS, queries, EXTENTS, OFFSET, points, x, importance, index, None, rows, upstream, normalize=True
    )


def continuous_transposed(filters, x, points, queries, index, weights, rows):
    back = ops.invert_neighbors_list(40, index, rows, weights)
    sums = ops.reduce_subarrays_sum(back.neighbors_attributes, back.neighbors_row_splits)
    return ops.continuous_conv_transpose(
        filters, queries, None, EXTENTS, OFFSET, points, x, back.neighbors_index, sums,
        back.neighbors_row_splits, index, weights, rows, normalize=True,
    )  # fmt: skip


def continuous_transposed_filter(x, upstream, points, queries, importance, index, rows):
    return ops.continuous_conv_transpose_backprop_filter(
        FILTERS, queries, importance, EXTENTS, OFFSET, points, x, None, None, index, None, rows, upstream
    )


def pooled_and_convolved(size, filters, x, points, radius):
    """Each step's sizes depend on the values of the one before."""
    centres = ops.grid_subsampling(points, radius, size=size)
    index, rows, distances = ops.fixed_radius_search(
        points, centres, radius, return_distances=True, size=size and 20 * size
    )
    return continuous(filters, x, points, centres, EXTENTS, index, 1 - distances, rows)


def sparse(filters, x, importance, index, members, weights, rows):
    return ops.sparse_conv(filters, x, importance, index, members, weights, rows, normalize=True)


def sparse_filter(x, upstream, index, members, rows):
    return ops.sparse_conv_backprop_filter(FILTERS, x, NONE, index, members, NONE, rows, upstream)


def sparse_transposed(filters, x, importance, index, members, rows):
    back, back_rows, _ = ops.invert_neighbors_list(40, index, rows)
    return ops.sparse_conv_transpose(
        filters, importance, x, back, None, back_rows, index, members, None, rows, normalize=True
    )


def sparse_transposed_filter(x, upstream, index, members, weights, rows):
    return ops.sparse_conv_transpose_backprop_filter(
        FILTERS, None, x, None, None, index, members, weights, rows, upstream, normalize=True
    )


def searched_and_convolved(size, filters, x, points, queries):
    index, rows, distances = ops.knn_search(points, queries, 4, return_distances=True, size=size)
    return ops.sparse_conv(filters, x, None, index, index % 12, distances, rows)


def convolutions(note, index):
    members, weights = integers(12, len(index)).astype(np.uint8), uniform(len(index))
    forward, backward, places = [FILTERS, FEATURES], [FEATURES, UPSTREAM], [POINTS, QUERIES]
    calls = {
        "continuous_conv": (continuous, forward, [*places, EXTENTS, index, weights]),
        "continuous_conv_backprop_filter": (continuous_filter, backward, [*places, uniform(40), index]),
        "continuous_conv_transpose": (continuous_transposed, forward, [*places, index, weights]),
        "continuous_conv_transpose_backprop_filter": (
            continuous_transposed_filter,
            backward,
            [*places, uniform(7), index],
        ),
        "sparse_conv": (sparse, forward, [uniform(40), index, members, weights]),
        "sparse_conv_backprop_filter": (sparse_filter, backward, [index, members]),
        "sparse_conv_transpose": (sparse_transposed, forward, [uniform(7), index, members]),
        "sparse_conv_transpose_backprop_filter": (
            sparse_transposed_filter,
            backward,
            [index, members, weights],
        ),
    }
    return [
        sample(name + note, function, inputs, [*constants, ROWS], half=True)
        for name, (function, inputs, constants) in calls.items()
    ]


CONVOLUTIONS = [
    *convolutions("", INDEX),
    *convolutions(" padded", PADDED),
    *both(
        "_continuous_conv after a search",
        pooled_and_convolved,
        30,
        [FILTERS, FEATURES],
        [POINTS, RADIUS],
        half=True,
    ),
    *both(
        "_sparse_conv after a search",
        searched_and_convolved,
        30,
        [FILTERS, FEATURES],
        [POINTS, QUERIES],
        half=True,
    ),
]

# A graph's structure is built from the values of the points.
EAGER = dict.fromkeys(
    ["tf.function", "torch.vmap", "torch.export", "jax.jit", "jax.vmap"], "needs the values"
)
EAGER["torch.compile"] = "disable"
sampler = nv.graph.geometry.farthest_point_sampler

GEOMETRY = [
    Sample("graph.geometry.farthest_point_sampler", lambda x: sampler(x, 4, 2), [], [CLOUDS]),
    Sample("graph.geometry.farthest_point_sampler seeded", lambda x: sampler(x, 4, seed=5), [], [CLOUDS]),
    Sample(
        "graph.geometry.knn_graph", lambda x: nv.graph.knn_graph(x, 2).edges(), [], [CLOUDS], refused=EAGER
    ),
    Sample(
        "graph.geometry.radius_graph",
        lambda x: nv.graph.radius_graph(x, 0.55, get_distances=True)[1],
        [QUERIES],
        refused=EAGER,
    ),
]

SAMPLES = [*SEARCHES, *RAGGED, *VOXELS, *INTERPOLATIONS, *BOXING, *CONVOLUTIONS, *GEOMETRY]
