"""`nervure train` inside a job, for each family of models."""

import contextlib
import io
import json

import numpy as np

import nervure as nv
from nervure._cli import main
from tests.cli.samples import write_graph, write_images

# The arguments, and whether a job must end as one process does: it does unless each rank draws for its own.
QUICK = {
    "graph": ("towns --model gcn --epochs 5", True),
    "images": ("stripes --model mlp --hidden 8 --epochs 1 --batch-size 25 --dropout 0 --no-augment", True),
}
OTHERS = {
    "attention": ("towns --model gat --epochs 3", True),
    "neighbours": ("towns --model sage --fanouts -1,-1 --batch-size 9 --dropout 0 --epochs 2", True),
    "sampled": ("towns --model gcn --fanouts 2,2 --batch-size 9 --epochs 3", False),
    "sets": ("set --model gcn --batch-size 8 --dropout 0 --epochs 2", True),
    "folds": ("set --model gin --batch-size 8 --folds 3 --epochs 2", False),
    "links": ("villages.txt --task link --epochs 3", False),
    "sampled links": ("villages.txt --task link --fanouts 3,3 --batch-size 32 --epochs 1", False),
    "triples": ("triples --epochs 3", False),
    "lenet": ("stripes --model lenet --epochs 1 --precision bfloat16", False),
    "resnet": ("stripes --model resnet18 --epochs 1", False),
    "unet": ("tile.laz --model unet --epochs 2 --layers 2 --batch-size 2", False),
    "pointnet2": ("tile.laz --model pointnet2 --epochs 2 --layers 2 --batch-size 2", False),
}


def write_data(folder, *, others):
    write_graph(folder / "towns")
    write_images(folder / "stripes")
    if others:
        from tests.cli.test_graph_sets import write_set
        from tests.cli.test_links import write_triples, write_villages
        from tests.cli.test_points import write_tile

        write_set(folder / "set")
        write_villages(folder / "villages.txt")
        write_triples(folder / "triples")
        write_tile(folder / "tile.laz", 0)


def train(folder, line, out):
    """The exit status, and what the command printed on each stream."""
    data, *flags = line.split()
    with (
        contextlib.redirect_stdout(io.StringIO()) as shown,
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        status = main(["train", str(folder / data), *flags, "--json", "--out", str(folder / out)])
    return status, shown.getvalue(), said.getvalue()


def train_all(folder, lines):
    """Each rank is told another folder, so that whatever it writes shows."""
    rank = nv.distributed.rank()
    return {name: train(folder, line, f"rank {rank}/{name}") for name, (line, _) in lines.items()}


def check_command(job, name):
    (status, shown, said), *others = (found[name] for found in job.saw("commands"))
    assert status == 0, said
    assert set(others) == {(0, "", "")}
    assert [path.name for path in job.folder.glob("rank *")] == ["rank 0"]
    run = job.folder / "rank 0" / name
    assert {path.name for path in run.iterdir()} - {"learning_curve.png"} == {
        "model.safetensors",
        "metrics.json",
    }
    report, (line, exact) = json.loads(shown), {**QUICK, **OTHERS}[name]
    assert all(np.isfinite(value) for key, value in report.items() if key in ("val_loss", "test_accuracy"))
    if exact:
        alone = json.loads(train(job.folder, line, f"alone/{name}")[1])
        found, wanted = (
            nv.io.load(path / "model.safetensors")["weights"] for path in (run, job.folder / "alone" / name)
        )
        # Adam divides by the root of a float32 gradient's square, which magnifies the rounding of small ones.
        for key in wanted:
            np.testing.assert_allclose(found[key], wanted[key], atol=1e-4, err_msg=key)
        for key in ("test_loss", "val_loss", "test_accuracy", "kept_epoch"):
            np.testing.assert_allclose(report[key], alone[key], atol=1e-4, err_msg=key)
