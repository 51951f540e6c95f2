import pickle

import numpy as np
import pytest
import safetensors.numpy

import nervure as nv
from benchmarks import networks
from nervure.errors import ArgumentError, FileError

torch = pytest.importorskip("torch")

GRAPH_MODELS = ["GCN", "GraphSAGE", "GAT", "GATv2", "GIN", "RGCN"]


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def ring(framework="numpy"):
    nodes = np.arange(9)
    return typed(nv.graph.graph((nodes, (nodes + 1) % 9), framework=framework).add_self_loop())


def typed(g):
    g.edata[nv.graph.ETYPE] = np.arange(g.num_edges()) % 2
    return g


def graph_model(name, *sizes, home=nv.models, **options):
    return getattr(home, name)(*sizes, **options, **({"num_rels": 2} if name == "RGCN" else {})).eval()


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


def test_gcn_is_the_formula_of_the_paper():
    model, x = nv.models.GCN(5, 4, 3).eval(), normal(9, 5)
    adjacency = (np.eye(9) + np.roll(np.eye(9), 1, axis=0)) / 2
    first, second = (layer.weight.detach().numpy() for layer in model.layers)

    expected = adjacency @ np.maximum(adjacency @ x @ first, 0) @ second
    np.testing.assert_allclose(model(ring(), x).detach().numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("name", GRAPH_MODELS)
def test_graph_models_agree_on_both_engines(name):
    ours, twin = (
        graph_model(name, 5, 4, 3, home=home, num_layers=3) for home in (nv.models, nv.torch.models)
    )
    twin.load_state_dict(ours.state_dict())
    x = normal(9, 5)
    outputs = ours(ring(), x), twin(ring("torch"), torch.from_numpy(x))
    for output in outputs:
        (output * output).sum().backward()

    assert outputs[0].shape == (9, 3)
    np.testing.assert_allclose(*(output.detach().numpy() for output in outputs), atol=1e-5)
    for mine, theirs in zip(ours.parameters(), twin.parameters(), strict=True):
        np.testing.assert_allclose(mine.grad.numpy(), theirs.grad.numpy(), rtol=1e-4, atol=1e-4)


def test_gat_joins_hidden_heads_and_averages_the_last():
    model, g, x = nv.models.GAT(5, 4, 3, num_heads=2, out_heads=3).eval(), ring(), normal(9, 5)
    hidden = model.layers[0](g, x).detach().numpy().reshape(9, 8)
    heads = model.layers[1](g, np.where(hidden > 0, hidden, np.expm1(hidden))).detach().numpy()
    np.testing.assert_allclose(model(g, x).detach().numpy(), heads.mean(axis=1), atol=1e-5)


def test_rgcn_averages_the_neighbours_of_each_type():
    model, x = graph_model("RGCN", 5, 4, 3, num_layers=1), normal(4, 5)
    (even, odd), own = (p.detach().numpy() for p in (model.layers[0].linear_r.W, model.layers[0].loop_weight))
    expected = x @ own
    expected[0] += (x[1] + x[3]) / 2 @ even + x[2] @ odd
    g = nv.graph.graph(([1, 2, 3], [0, 0, 0]))
    with pytest.raises(KeyError, match=r"no edata\[ETYPE\]"):
        model(g, x)
    np.testing.assert_allclose(model(typed(g), x).detach().numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("name", GRAPH_MODELS)
def test_a_graph_classifier_scores_each_member_on_its_own(name):
    model, x = nv.models.GraphClassifier(graph_model(name, 5, 4, 4), 3).eval(), normal(18, 5)
    weight, bias = (p.detach().numpy() for p in model.head.parameters())
    sums = [np.maximum(model.body(ring(), rows).detach().numpy(), 0).sum(0) for rows in (x[:9], x[9:])]
    scores = model(nv.graph.batch([ring(), ring()]), x).detach().numpy()
    np.testing.assert_allclose(scores, np.stack(sums) @ weight.T + bias, atol=1e-4)


@pytest.mark.parametrize("name", GRAPH_MODELS)
def test_a_graph_model_takes_a_block_for_each_layer(name):
    outer = typed(nv.graph.create_block(([3, 4, 2], [0, 1, 2]), 5, 3))
    inner = typed(nv.graph.create_block(([1, 2], [0, 0]), 3, 1))
    model, x = graph_model(name, 5, 4, 2), normal(5, 5)
    stepped = model.forward_layer(1, inner, model.forward_layer(0, outer, x))
    assert (stepped.shape, model.num_layers) == ((1, 2), 2)
    assert model([outer, inner], x).tolist() == stepped.tolist()
    with pytest.raises(ArgumentError, match="index must be from 0 to 1, got 2"):
        model.forward_layer(2, inner, x)
    with pytest.raises(ArgumentError, match="2 blocks, one a layer; got 1"):
        model([outer], normal(5, 5))


def assert_same_network(ours, plain, x):
    ours.load_state_dict(dict(zip(ours.state_dict(), plain.state_dict().values(), strict=True)))
    expected = plain.eval()(torch.from_numpy(x)).detach().numpy()
    np.testing.assert_allclose(nv.predict(ours, x), expected, atol=1e-4)


def test_mlp_is_pytorchs():
    assert_same_network(nv.models.MLP(784, 256, 10), networks.mlp(torch), normal(2, 784))


def test_lenet_is_pytorchs():
    assert_same_network(nv.models.LeNet(), networks.lenet(torch), normal(2, 1, 28, 28))


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [  # the counts that torchvision publishes
        ("AlexNet", {}, 61_100_840),
        ("VGG", {"depth": 11}, 132_863_336),
        ("VGG", {"depth": 13}, 133_047_848),
        ("VGG", {"depth": 16, "batch_norm": True}, 138_365_992),
        ("VGG", {"depth": 19}, 143_667_240),
        ("resnet18", {}, 11_689_512),
        ("resnet34", {}, 21_797_672),
        ("resnet50", {}, 25_557_032),
        ("resnet101", {}, 44_549_160),
        ("resnet152", {}, 60_192_808),
    ],
    ids=str,
)
def test_parameter_counts(name, options, count):
    with torch.device("meta"):
        assert size(getattr(nv.torch.models, name)(**options)) == count


@pytest.mark.slow
@pytest.mark.parametrize("name", ["AlexNet", "VGG", "ResNet", "resnet50"])
def test_small_forms_take_small_images_on_both_engines(name):
    options = {"num_classes": 3, "in_channels": 1, "small_images": True}
    ours, twin = (getattr(home, name)(**options) for home in (nv.models, nv.torch.models))
    twin.load_state_dict(ours.state_dict())
    x = normal(2, 1, 28, 28)
    assert nv.predict(ours, x).shape == (2, 3)
    np.testing.assert_allclose(nv.predict(ours, x), nv.predict(twin, x), rtol=1e-4, atol=1e-4)


def test_twins_hold_only_pytorch_modules_and_pickle():
    model = pickle.loads(pickle.dumps(nv.torch.models.resnet18(num_classes=2)))
    assert isinstance(model.layer1[0], torch.nn.Module)
    assert model.fc.weight.shape == (2, 512)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nv.models.ResNet(19), "depth must be one of 18, 34"),
        (lambda: nv.models.VGG("16"), "depth must be one of 11"),
        (lambda: nv.models.GCN(5, 4, 3, num_layers=0), "num_layers"),
        (lambda: nv.models.GAT(5, 4, 3, num_heads=0), "num_heads"),
        (lambda: nv.models.MLP(5, 4.5, 3), "hidden_features"),
        (lambda: nv.models.LeNet(image_size=8), "image_size"),
    ],
)
def test_bad_sizes_are_named(build, message):
    with pytest.raises(nv.errors.NervureError, match=message):
        build()


@pytest.fixture(scope="module")
def plain_resnet():
    torch.manual_seed(0)
    model = networks.resnet18(torch)
    model(torch.randn(2, 3, 40, 40))  # gives the running statistics values of their own
    return model.eval()


def write_weights(folder, model, change=lambda arrays: None, name="model.safetensors"):
    arrays = {key: value.numpy().copy() for key, value in model.state_dict().items()}
    change(arrays)
    safetensors.numpy.save_file(arrays, folder / name)


def test_resnet_loads_pytorch_weights_from_a_folder(tmp_path, plain_resnet):
    write_weights(tmp_path, plain_resnet, lambda arrays: arrays.pop("bn1.num_batches_tracked"))
    x = normal(2, 3, 40, 40)
    expected = plain_resnet(torch.from_numpy(x)).detach().numpy()
    for home in (nv.models, nv.torch.models):
        np.testing.assert_allclose(nv.predict(home.resnet18(weights=tmp_path), x), expected, atol=1e-4)


def test_other_classes_get_a_fresh_last_layer(tmp_path, plain_resnet):
    write_weights(tmp_path, plain_resnet, name="tuned.safetensors")
    model = nv.models.resnet18(4, weights=tmp_path)
    assert model.fc.weight.shape == (4, 512)
    assert np.array_equal(model.conv1.weight.detach().numpy(), plain_resnet.conv1.weight.detach().numpy())


@pytest.mark.parametrize(
    ("depth", "change", "message"),
    [
        (34, lambda arrays: None, r"not for a ResNet-34: 'layer1.2.conv1.weight' is absent here"),
        (18, lambda arrays: arrays.update(extra=np.zeros(2)), r"'extra' is \(2,\) here, and absent in that"),
        (18, lambda arrays: arrays.pop("conv1.weight"), "no 4-D array 'conv1.weight'"),
        (18, lambda arrays: arrays["fc.bias"].fill(np.nan), "'fc.bias' holds NaN"),
    ],
)
def test_weights_of_another_network_are_refused(tmp_path, plain_resnet, depth, change, message):
    write_weights(tmp_path, plain_resnet, change)
    with pytest.raises(FileError, match=message):
        nv.models.ResNet(depth, weights=tmp_path)


def test_a_folder_without_safetensors_is_refused(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(FileError, match=r"holds no \.safetensors file"):
        nv.models.resnet18(weights=tmp_path)


@pytest.mark.slow
def test_published_resnet18_gives_pytorchs_logits():
    hub = pytest.importorskip("huggingface_hub")
    folder = hub.snapshot_download("timm/resnet18.a1_in1k", allow_patterns=["model.safetensors"])
    plain = networks.resnet18(torch).eval()
    arrays = safetensors.numpy.load_file(f"{folder}/model.safetensors")
    plain.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    x = normal(2, 3, 224, 224)

    expected = plain(torch.from_numpy(x)).detach().numpy()
    assert abs(nv.predict(nv.models.resnet18(weights=folder), x) - expected).max() < 1e-3
