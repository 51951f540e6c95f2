"""Whole Keras models: training, saving and loading."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import nervure as nv
from nervure.errors import UnsupportedError

tf, keras = map(pytest.importorskip, ("tensorflow", "keras"))

from examples import keras_points  # noqa: E402

RNG = np.random.default_rng(0)
CLOUD = RNG.standard_normal((80, 5), np.float32), 4 * RNG.random((80, 3), np.float32)


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=600)


def every_layer(window=keras.activations.sigmoid):
    features, positions = keras.Input((5,)), keras.Input((3,))
    layers = nv.keras
    x = layers.ContinuousConv(
        4, [2, 2, 2], "relu", align_corners=False, offset=tf.constant([0.25, 0, 0]), window_function=window,
        use_dense_layer_for_center=True, kernel_regularizer="l2",
    )(features, positions, positions, 2.0)  # fmt: skip
    centres, x = layers.VoxelPooling(feature_fn="average")(positions, x, 1.0)
    x = layers.SparseConv(4, [3, 3, 3], normalize=True)(x, centres, centres, voxel_size=1.0)
    x = layers.SparseConvTranspose(4, [2, 2, 2], use_bias=False)(x, centres, positions, 1.0)
    near = layers.KNNSearch(metric="L1", index_dtype=tf.int64)(positions, positions, 3)
    x = layers.ContinuousConv(2, [2, 2, 2])(
        x, positions, positions, 2.0, user_neighbors_index=near.neighbors_index,
        user_neighbors_row_splits=near.neighbors_row_splits,
    )  # fmt: skip
    fixed = layers.FixedRadiusSearch(return_distances=True)(positions, centres, 0.8)
    own = layers.RadiusSearch("L1", True, True, True)(positions, positions, positions[:, 0])
    return keras.Model((features, positions), [x, fixed.neighbors_distance, own.neighbors_distance])


def assert_same(got, want):
    for mine, theirs in zip(got, want, strict=True):
        assert np.any(theirs)
        np.testing.assert_array_equal(mine, theirs, strict=True)


def test_fit_follows_the_eager_pytorch_run_step_by_step():
    torch = pytest.importorskip("torch")
    clouds, width, extent = 6, keras_points.WIDTH, keras_points.EXTENT
    keras.utils.set_random_seed(0)
    model = keras_points.network()
    convolutions = [
        nv.torch.nn.ContinuousConv(
            channels, width, [1, 4, 4], torch.relu, window_function=keras_points.window
        )
        for channels in (1, width)
    ]
    twin = torch.nn.ModuleList([*convolutions, torch.nn.Linear(width, 2)])
    for parameter, weight in zip(twin.parameters(), model.get_weights(), strict=True):
        parameter.data = torch.tensor(weight.T if weight.ndim == 2 else weight)
    optimizer, want, sizes = torch.optim.SGD(twin.parameters(), 0.02), [], set()
    for (features, positions), labels in 3 * [*keras_points.discs(clouds, seed=0)]:
        x = torch.tensor(features)
        for layer in convolutions:
            x = layer(x, positions, positions, extent)
        loss = torch.nn.functional.cross_entropy(twin[-1](x), torch.tensor(labels).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        want.append(loss.item())
        sizes.add(len(labels))

    model.compile(keras.optimizers.SGD(0.02), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    history = model.fit(
        keras_points.dataset(clouds, 0).repeat(3),
        epochs=len(want),
        steps_per_epoch=1,
        shuffle=False,
        verbose=0,
    )

    assert len(sizes) == clouds
    assert sum(want[-clouds:]) < sum(want[:clouds])
    # The frameworks add a few hundred float32 terms in different orders.
    np.testing.assert_allclose(history.history["loss"], want, rtol=1e-5)
    for parameter, weight in zip(twin.parameters(), model.get_weights(), strict=True):
        np.testing.assert_allclose(weight.T if weight.ndim == 2 else weight, parameter.detach(), atol=1e-5)


def test_the_example_learns_and_reloads():
    assert keras_points.main([]) > 0.85  # about 0.6 of the points are not on the rim


@pytest.mark.slow
def test_fit_trains_under_a_global_mixed_policy():
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        assert keras_points.main([]) > 0.85
    finally:
        keras.mixed_precision.set_global_policy("float32")


def test_xla_is_turned_off():
    model = every_layer()
    with pytest.warns(UserWarning, match="jit_compile=False"):
        model.compile(jit_compile=True)
    assert model.jit_compile is False


def test_a_model_survives_saving_and_so_do_its_weights(tmp_path):
    model, other = every_layer(), every_layer()
    want = model(CLOUD)
    assert_same(model.predict_on_batch(CLOUD), want)  # which leaves a graph's tensors in `nns`
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")

    loaded = keras.models.load_model(tmp_path / "model.keras")
    other.load_weights(tmp_path / "model.weights.h5")

    assert_same(loaded(CLOUD), want)
    assert_same(other(CLOUD), want)
    assert_same(loaded.losses, model.losses)
    for mine, theirs in zip(loaded.layers, model.layers, strict=True):
        assert json.dumps(mine.get_config()) == json.dumps(theirs.get_config())


def test_a_model_of_ragged_batches_survives_saving(tmp_path):
    inputs = [keras.Input((None, width), ragged=True) for width in (5, 3)]
    model = keras.Model(inputs, nv.keras.SparseConv(4, [3, 3, 3])(*inputs, inputs[1], 1.0))
    batch = [tf.RaggedTensor.from_row_splits(x, [0, 50, 80]) for x in CLOUD]
    model.save(tmp_path / "model.keras")

    y = keras.models.load_model(tmp_path / "model.keras")(batch)

    assert y.row_splits.numpy().tolist() == [0, 50, 80]
    assert_same([y[1]], [model.layers[-1](CLOUD[0][50:], CLOUD[1][50:], CLOUD[1][50:], 1.0)])


@pytest.mark.slow
def test_a_fresh_process_loads_a_model(tmp_path):
    model = every_layer()
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "in.npz", *CLOUD)
    code = f"""if True:
        import os, keras, numpy as np, nervure.keras
        os.chdir({str(tmp_path)!r})
        np.savez("out.npz", *keras.models.load_model("model.keras")(tuple(np.load("in.npz").values())))
    """

    done = python(code)

    assert done.returncode == 0, done.stderr
    assert_same(np.load(tmp_path / "out.npz").values(), model(CLOUD))


def test_a_window_that_is_not_registered_must_be_supplied(tmp_path):
    def ramp(squared):
        return 1 - squared

    model = every_layer(ramp)
    model.save(tmp_path / "model.keras")

    with pytest.raises(TypeError, match="Could not locate function 'ramp'"):
        keras.models.load_model(tmp_path / "model.keras")
    assert_same(keras.models.load_model(tmp_path / "model.keras", {"ramp": ramp})(CLOUD), model(CLOUD))


def test_a_lambda_window_loads_only_outside_safe_mode(tmp_path):
    model = every_layer(lambda squared: 1 - squared)
    with pytest.warns(UserWarning, match="lambda"):
        model.save(tmp_path / "model.keras")

    with pytest.raises(ValueError, match="safe_mode=False"):
        keras.models.load_model(tmp_path / "model.keras")
    assert_same(keras.models.load_model(tmp_path / "model.keras", safe_mode=False)(CLOUD), model(CLOUD))

    with pytest.warns(UserWarning, match="lambda"):
        every_layer(lambda squared: tf.exp(-squared)).save(tmp_path / "model.keras")
    with pytest.raises(NameError, match="'tf' is not defined"):
        keras.models.load_model(tmp_path / "model.keras", safe_mode=False)(CLOUD)


@pytest.mark.parametrize("export", [lambda model, path: model.export(path), tf.saved_model.save])
def test_a_saved_model_is_refused(export, tmp_path):
    model = every_layer()
    model(CLOUD)

    with pytest.raises(UnsupportedError, match=r"SavedModel.*\.keras"):
        export(model, str(tmp_path / "exported"))


@pytest.mark.slow
def test_another_backend_is_refused():
    pytest.importorskip("jax")
    done = python("import nervure as nv; nv.keras.KNNSearch()", KERAS_BACKEND="jax")

    assert "KNNSearch: nervure.keras needs Keras's TensorFlow backend, got 'jax'" in done.stderr


@pytest.mark.parametrize("module", ["nervure.keras", "nervure.compat.open3d.ml.tf"])
def test_without_tensorflow_the_extra_is_named(module):
    done = python(f"import sys; sys.modules['tensorflow'] = None; from nervure import *; import {module}")

    assert "MissingExtraError" in done.stderr
    assert 'pip install "nervure[tensorflow]"' in done.stderr
