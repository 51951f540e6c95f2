"""DGL and nervure read the same raw files to the same items."""

import os
import shutil
from pathlib import Path

import pytest

from tests.data import raw_files
from tests.real_dgl import assert_same, described, run_in_dgl

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning:rdflib")]
pytest.importorskip("torch")

# Each call, and the attributes to compare beside its items.
SETS = {
    "CoraGraphDataset()": "num_classes",
    "CoraGraphDataset(force_reload=True, reverse_edge=False)": "",
    "CiteseerGraphDataset()": "num_classes",
    "PubmedGraphDataset(transform=dgl.add_self_loop)": "num_classes",
    "TUDataset('FULL')": "num_classes max_num_node graph_labels",
    "TUDataset('BARE')": "num_labels",
    "LegacyTUDataset('FULL')": "num_classes data_mode",
    "LegacyTUDataset('LABELS', max_allow_node=3)": "max_num_node data_mode",
    "LegacyTUDataset('BARE', hidden_size=2)": "num_labels data_mode",
    "GINDataset('TAGGED', False)": "dim_nfeats gclasses nclasses N n m labels",
    "GINDataset('SPARSE', True)": "dim_nfeats nlabel_dict glabel_dict",
    "GINDataset('TAGGED', True, True)": "dim_nfeats",
    "CSVDataset('home/shop')": "data",
    "CSVDataset('home/shop', True, ndata_parser={'user': lambda df: {'x': df[['age', 'w']].to_numpy()}})": "",
    "RedditDataset()": "num_classes",
    "RedditDataset(self_loop=True)": "",
    **{f"PPIDataset('{mode}')": "num_labels graph" for mode in ("train", "valid", "test")},
    **{f"{name}Dataset()": "num_classes" for name in ("CoraFull", "CoauthorCS", "CoauthorPhysics")},
    **{f"AmazonCoBuy{name}Dataset()": "num_classes" for name in ("Computer", "Photo")},
    "FraudYelpDataset(random_seed=3)": "num_classes graph",
    "FraudDataset('amazon', train_size=0.5)": "num_classes graph",
    "QM9Dataset(['gap', 'mu'], cutoff=1.9)": "num_tasks",
    "QM9EdgeDataset()": "num_tasks targets",
    "QM9EdgeDataset(['U0', 'mu'])": "num_tasks ne_cumsum",
    "MiniGCDataset(43, 8, 20, seed=5)": "num_classes",
    "KarateClubDataset()": "num_classes",
    "FB15k237Dataset()": "num_nodes num_rels",
    "FB15kDataset(reverse=False)": "num_rels",
    "WN18Dataset()": "num_nodes",
    **{f"{name}Dataset()": "num_classes predict_category" for name in ("AIFB", "MUTAG", "BGS", "AM")},
    "AIFBDataset(insert_reverse=False, force_reload=True)": "",
    "AsNodePredDataset(dgl.data.CiteseerGraphDataset())": "num_classes train_idx test_idx",
    "AsNodePredDataset(dgl.data.KarateClubDataset(), [0.5, 0.25, 0.25])": "train_idx val_idx test_idx",
}
CODE = """
import os, numpy
out = {}
for call, names in SETS.items():
    numpy.random.seed(0)
    data = eval("dgl.data." + call)
    items = [] if call.startswith("Fraud") else [data[i] for i in range(len(data))]  # DGL's has no length
    if call.startswith(("Reddit", "CoraFull", "Coauthor", "Amazon")):
        # DGL orders these edges by destination with an unstable sort, so ties fall as the processor has it.
        src, dst = items[0].edges()
        items = [dst, (dst * 1000 + src).sort().values, dict(items[0].ndata)]
    places = [os.path.relpath(path) for path in (data.raw_path, data.save_path)]
    attributes = [getattr(data, name) for name in ["name", "url", "hash", *names.split()]]
    out[call] = described([items, places, attributes])
"""


def run_here(sets, folder):
    import nervure.compat.dgl as dgl

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("DGL_DOWNLOAD_DIR", "home")
        names = {"dgl": dgl, "SETS": sets, "described": described}
        exec(CODE, names)
    return names["out"]


def run_there(sets, folder):
    # DGL needs rdflib for its RDF sets. It is pure Python, so ours will do.
    (folder / "lent").mkdir()
    for name in ("rdflib", "pyparsing"):
        package = Path(pytest.importorskip(name).__file__).parent
        for path in package.parent.glob(f"{name}*"):
            os.symlink(path, folder / "lent" / path.name)
    return run_in_dgl(f"SETS = {sets!r}\n{CODE}", folder, DGL_DOWNLOAD_DIR="home", PYTHONPATH="lent")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """DGL's results, and the folder that it worked in, which now holds its caches."""
    folder = tmp_path_factory.mktemp("dgl")
    raw_files.everything(folder / "home")
    return run_there(SETS, folder), folder


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nervure")
    raw_files.everything(folder / "home")
    return folder


@pytest.mark.parametrize("call", SETS)
def test_the_same_files_give_the_same_items(call, recorded, ours):
    assert_same(run_here({call: SETS[call]}, ours)[call], recorded[0][call])


@pytest.mark.parametrize("call", ["RedditDataset()", "CoauthorCSDataset()", "MUTAGDataset()", [*SETS][-1]])
def test_a_cache_that_dgl_left_is_used(call, recorded, tmp_path):
    shutil.copytree(recorded[1] / "home", tmp_path / "home")
    for pattern in ("*/*.npz", "*/*.tsv"):
        for raw in (tmp_path / "home").glob(pattern):
            raw.unlink()
    assert_same(run_here({call: SETS[call]}, tmp_path)[call], recorded[0][call])


def test_the_published_cora_and_mutag(shared, tmp_path):
    graphs, home = shared / "data/graphs", tmp_path / "home"
    for file in (graphs / "planetoid").iterdir():
        shutil.copy(
            file, raw_files.folder(home, "cora_v2", "cora_v2.zip") / file.name.replace("cora", "cora_v2")
        )
    url = "https://www.chrsmrrs.com/graphkerneldatasets/MUTAG.zip"
    shutil.copytree(graphs / "MUTAG", raw_files.folder(home, "MUTAG", url) / "MUTAG")
    sets = {"CoraGraphDataset()": "num_classes", "TUDataset('MUTAG')": "", "LegacyTUDataset('MUTAG')": ""}
    assert_same(run_here(sets, tmp_path), run_there(sets, tmp_path))
