"""`import dgl` and `import open3d.ml` under the hook, each in a process of its own."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

pytest.importorskip("torch")

INSTALL = "import nervure.compat\nnervure.compat.install()\n"
WORKERS = """
import multiprocessing, subprocess, sys
{prelude}

def home(*_):
    import dgl
    return dgl.__name__

if __name__ == "__main__":
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(home), flush=True)
    subprocess.run([sys.executable, "-c", "import open3d.ml.contrib as c; print(c.__name__)"])
"""


@pytest.fixture
def python(tmp_path):
    """Runs a script beside the given files, and returns the words that it prints."""

    def run(code, *before, **files):
        for name, text in {"script": code, **files}.items():
            path = tmp_path / f"{name.replace('/', os.sep)}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(dedent(text))
        command = [sys.executable, *before, "script.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


def test_every_module_is_the_very_same_object(python):
    code = """
        import importlib, importlib.util, pickle, pkgutil, sys
        import nervure.compat
        nervure.compat.install()
        nervure.compat.install()
        assert importlib.util.find_spec("dgl").origin and "torch" not in sys.modules
        from dgl.nn.pytorch import GraphConv
        import dgl, open3d, torch

        for package in ("dgl", "open3d"):
            for _, name, _ in pkgutil.walk_packages(sys.modules[package].__path__, package + "."):
                module = importlib.import_module(name)
                assert module is importlib.import_module("nervure.compat." + name), name
                assert module.__spec__.name.startswith("nervure."), name
        assert pickle.loads(b"cdgl.nn.pytorch\\nGraphConv\\n.") is GraphConv
        assert pickle.loads(b"cdgl.heterograph\\nDGLGraph\\n.") is dgl.DGLGraph and callable(dgl.heterograph)
        assert importlib.util.find_spec("dgl.graphbolt") is None
        g = pickle.loads(pickle.dumps(dgl.graph(([0, 1], [1, 2]))))
        print(isinstance(g, dgl.DGLGraph), torch.is_tensor(g.edges()[0]))
        try:
            from dgl.ops import unheard_of
        except ImportError as error:
            print(*str(error).split()[:3])
        try:
            open3d.geometry
        except AttributeError as error:
            print(*str(error).split()[:3])
    """
    assert (
        " ".join(python(code)) == "True True nervure lacks dgl.ops.unheard_of. nervure lacks open3d.geometry."
    )


@pytest.mark.parametrize(
    ("prelude", "before"),
    [
        ("", ("-m", "nervure", "run")),
        pytest.param(
            "if __name__ == '__main__': import nervure.compat; nervure.compat.install()",
            (),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["run", "install"],
)
def test_workers_and_children_have_the_hook(python, prelude, before):
    homes = python(WORKERS.format(prelude=prelude), *before)
    assert homes == ["nervure.compat.dgl"] * 2 + ["nervure.compat.open3d.ml.contrib"]


@pytest.mark.slow
def test_torchrun_children_and_their_loader_workers_have_the_hook(python):
    code = """
        import dgl, torch

        def collate(sizes):
            return dgl.graph((torch.arange(sizes[0]), torch.arange(sizes[0])))

        if __name__ == "__main__":
            options = dict(num_workers=1, multiprocessing_context="spawn", collate_fn=collate)
            print(*(g.num_edges() for g in torch.utils.data.DataLoader([2, 3], **options)))
    """
    launcher = "-m nervure run -m torch.distributed.run --master-addr 127.0.0.1 --master-port 0"
    assert python(code, *launcher.split()) == ["2", "3"]


@pytest.mark.parametrize("start", [f"import open3d\n{INSTALL}", INSTALL], ids=["after", "before"])
def test_an_installed_open3d_keeps_all_but_its_ops(python, start):
    theirs = {
        "open3d/__init__": "import open3d.ml, sys\nio = 'theirs'\nsys.modules['open3d.ml.contrib'] = sys",
        "open3d/ml/__init__": "",
        "open3d/ml/datasets": "from open3d.ml.contrib import subsample",
        "open3d/ml/torch/__init__": "raise RuntimeError('built for another PyTorch')",
        "open3d/ml/torch/models": "from open3d.ml.torch.ops import knn_search",
    }
    code = start + dedent("""
        import open3d.ml.datasets, open3d.ml.torch as ml3d
        print(open3d.io, open3d.ml.datasets.subsample is nervure.points.subsample)
        print(ml3d is nervure.compat.open3d.ml.torch, ml3d.models.knn_search is ml3d.ops.knn_search)
    """)
    assert python(code, **theirs) == ["theirs", "True", "True", "True"]


def test_install_refuses_to_mix_with_dgl_itself(python):
    code = """
        import dgl, nervure.compat
        try:
            nervure.compat.install()
        except nervure.errors.NervureError as error:
            print(error)
    """
    assert "Restart" in python(code, **{"dgl/__init__": ""})


def test_install_clears_what_a_failed_import_of_dgl_left(python):
    broken = {"dgl/__init__": "from . import base\nraise OSError", "dgl/base": ""}
    code = f"try:\n    import dgl\nexcept OSError:\n    pass\n{INSTALL}from dgl.base import NID\nprint(NID)"
    assert python(code, **broken) == ["_ID"]
