"""`open3d.ml.tf`: its conventions, its gradient ops, and the results recorded from Open3D."""

import inspect
import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

import nervure as nv

tf = pytest.importorskip("tensorflow")

import nervure.compat.open3d.ml.tf as ml3d  # noqa: E402

ops = ml3d.ops
RNG = np.random.default_rng(0)
POINTS = [[0, 0, 0], [1, 0, 0], [5, 0, 0]]


def floats(*shape):
    return RNG.random(shape, np.float32)


def test_lists_become_tensors_of_the_dtypes_that_the_op_wants():
    found = ops.knn_search(POINTS, [[0.75, 0, 0]], 2, [0, 3], [0, 1], return_distances=True, name="near")

    assert [x.dtype for x in found] == [tf.int32, tf.int64, tf.float32]
    assert [x.numpy().tolist() for x in found] == [[1, 0], [0, 2], [0.0625, 0.5625]]
    wide = ops.knn_search(np.array(POINTS, float), POINTS, 1, [0, 3], [0, 3], tf.int64)
    assert [x.dtype for x in wide] == [tf.int64, tf.int64, tf.float64]
    narrow = ops.knn_search(np.array(POINTS, float), tf.zeros((1, 3)), 1, [0, 3], [0, 1])
    assert narrow.neighbors_distance.dtype == tf.float32
    assert ops.reduce_subarrays_sum([1, 2, 4], [0, 2, 3]).dtype == tf.int32
    padded = ops.ragged_to_dense(np.ones((1, 2)), [0, 1], 2, [7, 8])
    assert padded.numpy().tolist() == [[[1, 1], [7, 8]]]


def test_a_graph_takes_a_name_and_lists_that_hold_tensors():
    @tf.function(input_signature=[tf.TensorSpec((None, 3))])
    def nearest(points):
        index = ops.knn_search(points, [[4, 0, 0]], 1, [0, tf.shape(points)[0]], [0, 1], name="near")[0]
        assert index.name.startswith("near/")
        return index

    assert nearest(POINTS).numpy().tolist() == [2]


def test_a_wrong_argument_names_the_op():
    with pytest.raises(TypeError, match=r"three_interpolate_grad: .*'M'"):
        ops.three_interpolate_grad(floats(1, 1, 1), [[[0, 0, 0]]], floats(1, 1, 3), N=1)


def test_continuous_ops_align_corners_by_default():
    filters = [[[[[0]], [[8]]]]]  # two cells along x
    arguments = filters, [[0, 0, 0]], [[4]], [0, 0, 0], [[1, 0, 0]], [[1]], [], [0], [], [0, 1]

    assert ops.continuous_conv(*arguments).numpy().tolist() == [[6]]
    assert ops.continuous_conv(*arguments, align_corners=False).numpy().tolist() == [[8]]
    assert ops.continuous_conv(*arguments, output_type=tf.float64).dtype == tf.float64
    for name in ops.__all__:
        if name.startswith("continuous"):
            assert inspect.signature(getattr(ops, name)).parameters["align_corners"].default is True


def test_kernel_indices_may_be_int16():
    filters = np.arange(300, dtype=np.float32).reshape(300, 1, 1)

    y = ops.sparse_conv(filters, [[2]], [], [0, 0], np.array([299, 1], np.int16), [], [0, 2])

    assert y.numpy().tolist() == [[600]]


def gradient(function, x, upstream):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x, tf.constant(upstream))


@pytest.mark.parametrize("kind", ["continuous_conv", "sparse_conv"])
@pytest.mark.parametrize("transposed", ["", "_transpose"])
def test_backprop_filter_is_the_gradient_of_the_filters(kind, transposed):
    given = {
        "out_positions": floats(2, 3), "inp_positions": floats(4, 3), "extents": [[2]], "offset": [0, 0, 0],
        "inp_features": floats(4, 5), "inp_importance": floats(4), "out_importance": [],
        "neighbors_index": [0, 3, 1], "neighbors_kernel_index": [7, 0, 7], "neighbors_importance": floats(3),
        "neighbors_row_splits": [0, 2, 3], "inp_neighbors_index": [0, 1, 0],
        "inp_neighbors_row_splits": [0, 1, 2, 2, 3], "inp_neighbors_importance_sum": [],
        "out_features_gradient": floats(2, 4),
    }  # fmt: skip

    def call(name, filters):
        function = getattr(ops, name)
        wanted = inspect.signature(function).parameters
        return function(filters, **{key: x for key, x in given.items() if key in wanted})

    filters = floats(2, 2, 2, 5, 4)
    want = gradient(lambda x: call(kind + transposed, x), filters, given["out_features_gradient"])

    assert np.any(want)
    np.testing.assert_array_equal(call(f"{kind}{transposed}_backprop_filter", filters), want, strict=True)


def test_voxel_pooling_grad():
    pooled = ops.voxel_pooling(POINTS, [[1.0], [3], [2]], 2)

    found = ops.voxel_pooling_grad(POINTS, [[1.0], [3], [2]], 2, pooled.pooled_positions[::-1], [[5.0], [4]])

    assert found.numpy().tolist() == [[2], [2], [5]]


def test_three_interpolate_grad():
    found = ops.three_interpolate_grad(grad_out=[[[2]]], idx=[[[3, 0, 3]]], weights=[[[1, 2, 4]]], M=4)

    assert found.numpy().tolist() == [[[4, 0, 0, 10]]]


def test_devoxelization_and_its_gradient_in_the_grids_shape():
    coords, grid = [[[0.5], [0], [0.25]]], np.arange(8, dtype=np.float32).reshape(1, 1, 2, 2, 2)

    found = ops.trilinear_devoxelize(coords, grid, resolution=2, is_training=True)

    assert found.outputs.numpy().tolist() == [[[2.25]]]
    assert found.indices.numpy().ravel().tolist() == [0, 1, 0, 1, 4, 5, 4, 5]
    want = np.array([[[[[3, 1], [0, 0]]] * 2]], np.float32)
    back = ops.trilinear_devoxelize_grad([[[8]]], found.indices, found.weights, 2)
    np.testing.assert_array_equal(back, want, strict=True)
    taped = gradient(lambda x: ops.trilinear_devoxelize(coords, x, 2, True).outputs, grid, [[[8.0]]])
    np.testing.assert_array_equal(taped, want, strict=True)


def test_grid_subsampling():
    assert ops.grid_subsampling(POINTS, dl=2).numpy().tolist() == [[0.5, 0, 0], [5, 0, 0]]
    found = ops.batch_grid_subsampling(POINTS, batches=[1, 2], dl=8)
    assert found.sub_points.numpy().tolist() == [[0, 0, 0], [3, 0, 0]]
    assert found.sub_batches.numpy().tolist() == [1, 1]


def test_it_has_all_that_both_flavours_have():
    pytest.importorskip("torch")
    theirs = nv.compat.open3d.ml.torch

    only_theirs = {"trilinear_devoxelize_backward", "trilinear_devoxelize_forward"}
    assert set(theirs.ops.__all__) - set(ops.__all__) == only_theirs
    assert all(getattr(ml3d.layers, name) is getattr(nv.keras, name) for name in theirs.layers.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("installed", [False, True])
def test_nervure_run_serves_it_without_pytorch(installed, tmp_path):
    script = """if True:
        import sys
        import open3d.ml.tf as ml3d
        from open3d.ml.tf.ops import grid_subsampling
        print(ml3d.layers.__name__, len(grid_subsampling([[0, 0, 0]], 1)), "torch" in sys.modules)
        try:
            print(ml3d.models.nms is ml3d.ops.nms)
        except AttributeError as error:
            print(str(error).split(". ")[0])
    """
    theirs = {
        "open3d/__init__": "",
        "open3d/ml/__init__": "",
        "open3d/ml/tf/__init__": "raise RuntimeError('built for another TensorFlow')",
        "open3d/ml/tf/models": "from open3d.ml.tf.ops import nms",
    }
    for name, text in {"script": script, **(theirs if installed else {})}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.py").write_text(text)

    command = [sys.executable, "-m", "nervure", "run", "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)

    assert done.stdout.splitlines() == [
        "nervure.compat.open3d.ml.tf.layers 1 False",
        "True" if installed else "nervure lacks open3d.ml.tf.models",
    ], done.stderr


# The cases were recorded from the PyTorch flavour, which differs in these names.
FUNCTIONS = {"tanh": tf.tanh, "poly6": lambda d: tf.maximum(1 - d, 0) ** 3}
RENAMED = {
    "three_interpolate_grad": ("three_interpolate_grad", {"points": "grad_out", "N": "M"}),
    "subsample": ("grid_subsampling", {"sampleDl": "dl"}),
    "subsample_batch": ("batch_grid_subsampling", {"sampleDl": "dl"}),
}


def decoded(spec, arrays):
    def one(value):
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return tf.constant(arrays[value["array"]])
        return tf.as_dtype(value["dtype"]) if "dtype" in value else FUNCTIONS[value["function"]]

    return {name: one(value) for name, value in spec.items()}


def prepared(case, arrays):
    """What to call, its arguments and its weights, or None for a case that TensorFlow's ops lack."""
    arguments = decoded(case["args"], arrays)
    if "table" in case:
        table = ops.build_spatial_hash_table(**decoded(case["table"], arrays))
        arguments |= {case["table_as"]: table} if case["table_as"] else table._asdict()
    if "init" in case:
        layer, state = getattr(ml3d.layers, case["call"])(**decoded(case["init"], arrays)), case["state"]
        state = {name: arrays[value["array"]] for name, value in state.items()}
        if state:
            np.testing.assert_array_equal(layer.offset, state.pop("offset"))
            layer.build(arguments["inp_features"].shape)
            layer.set_weights([x.T if name == "dense.weight" else x for name, x in state.items()])
        return layer, arguments, dict(zip(state, layer.weights, strict=True))
    name, renamed = RENAMED.get(case["call"], (case["call"], {}))
    arguments = {renamed.get(key, key): x for key, x in arguments.items()}
    if "continuous" in name:
        arguments.setdefault("align_corners", False)
    if "subsampling" in name:
        arguments.setdefault("dl", 0.1)
    if name.startswith("iou") or ("subsampling" in name and set(arguments) - {"points", "batches", "dl"}):
        return None
    return getattr(ops, name), arguments, {}


def replayed(case, arrays, reorder, traced, function, arguments, weights):
    import torch

    tensors = {name: x for name, x in arguments.items() if tf.is_tensor(x)}

    def call(tensors):
        given = arguments | tensors
        return function(*[given.pop(name) for name in list(given)[: case["positional"]]], **given)

    if traced:
        unknown = {name: [None, *x.shape[1:]][: x.ndim] for name, x in tensors.items()}
        call = tf.function(
            call, [{name: tf.TensorSpec(unknown[name], x.dtype) for name, x in tensors.items()}]
        )
    leaves = {name: tensors[name] for name in case["grad"]}
    with tf.GradientTape() as tape:
        tape.watch(leaves)
        result = call(tensors)
    outputs, leaves = tf.nest.flatten(result), leaves | weights
    # PyTorch only carries the replayer's gradient back through its reordering of the results.
    copies = [torch.tensor(y.numpy()) for y in outputs]
    copies[-1].requires_grad_(bool(leaves))
    ordered = reorder(case, copies, arrays[next(iter(case["want"].values()))])
    got = dict(zip(case["want"], [y.detach().numpy() for y in ordered], strict=False))
    if leaves:
        y = ordered[-1].flatten()
        y.backward(torch.arange(len(y), dtype=torch.float64).cos().to(y.dtype))
        for name, grad in tape.gradient(outputs[-1], leaves, tf.constant(copies[-1].grad.numpy())).items():
            got[f"grad_{name}"] = grad.numpy().T if name == "dense.weight" else grad.numpy()
    return got


@pytest.mark.slow
@pytest.mark.parametrize("traced", [False, True], ids=["eager", "graph"])
def test_results_recorded_from_open3d(shared, traced):
    pytest.importorskip("torch")
    replayer, folder = runpy.run_path(str(shared / "golden/replay_points.py")), shared / "golden/points"
    arrays, passed, failed = dict(np.load(folder / "arrays.npz")), 0, []
    for case in json.loads((folder / "cases.json").read_text()):
        try:
            if (parts := prepared(case, arrays)) is not None:
                got = replayed(case, arrays, replayer["reorder"], traced, *parts)
                replayer["compare"](got, {name: arrays[key] for name, key in case["want"].items()})
                passed += 1
        except Exception as error:
            failed.append(f"{case['name']}: {error!r}")

    assert not failed, "\n".join(failed)
    assert passed == 186  # the rest are contrib's: the IoUs, and subsampling with features, classes or a cap
