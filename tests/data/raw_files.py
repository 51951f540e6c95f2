"""Small random files in the layouts, and the folders, that DGL's downloads leave."""

import hashlib
import json
import pickle
from collections import defaultdict

import numpy as np
import scipy.io
from scipy import sparse

from tests.io.reading import write


def folder(home, name, address):
    url = address if "://" in address else f"https://data.dgl.ai/dataset/{address}"
    path = home / f"{name}_{hashlib.sha1(url.encode()).hexdigest()[:8]}"
    path.mkdir(parents=True, exist_ok=True)
    return path


def planetoid(home, name, *, gaps=0):
    """560 nodes, listed out of order, with repeats, loops and one-way neighbours."""
    rng, path = np.random.default_rng(0), folder(home, name, f"{name}.zip")
    nodes, known, train = 560, 520, 12
    test = rng.permutation(np.delete(np.arange(known, nodes), range(3, 3 + gaps)))
    x = sparse.csr_matrix((rng.random((nodes, 6)) * (rng.random((nodes, 6)) < 0.4)).astype(np.float32))
    y = np.eye(3, dtype=np.int32)[rng.integers(3, size=nodes)]
    graph = defaultdict(list, {int(u): rng.integers(nodes, size=3).tolist() for u in rng.permutation(nodes)})
    graph[5] += [5, *graph[5]]
    parts = {
        "x": x[:train],
        "y": y[:train],
        "allx": x[:known],
        "ally": y[:known],
        "tx": x[test],
        "ty": y[test],
    }
    for part, value in {**parts, "graph": graph}.items():
        write(
            path, f"ind.{name}.{part}", pickle.dumps(value, 2).replace(b"numpy._core", b"numpy.core")
        )  # NumPy 1's name
    write(path, f"ind.{name}.test.index", "".join(f"{node}\n" for node in test))
    return x.toarray(), y.argmax(axis=1), graph, test


def tu(home, name, parts):
    """Three graphs of 3, 2 and 4 nodes, whose edges are not sorted."""
    path = folder(home, name, f"https://www.chrsmrrs.com/graphkerneldatasets/{name}.zip") / name
    edges = [(2, 1), (1, 3), (1, 2), (5, 4), (9, 6), (3, 3), (6, 8), (6, 7), (1, 3)]
    files = {
        "A": [f"{u}, {v}" for u, v in edges],
        "graph_indicator": [1, 1, 1, 2, 2, 3, 3, 3, 3],
        "graph_labels": [1, -1, 1],
        "graph_attributes": [0.5, 1.25, -2.0],
        "node_labels": [1, 2, 4, 1, 1, 2, 2, 4, 1],
        "node_attributes": [f"{i / 4}, {-i}.5" for i in range(9)],
        "edge_labels": [3, 4, 3, 3, 5, 4, 3, 3, 4],
        "edge_attributes": [i / 8 for i in range(9)],
    }
    for part in ["A", "graph_indicator", *parts]:
        write(path, f"{name}_{part}.txt", "".join(f"{line}\n" for line in files[part]))
    return path


def gin(home, name, labels):
    rng, lines = np.random.default_rng(0), ["6"]
    for size in (3, 1, 40, 5, 70, 4):
        lines.append(f"{size} {rng.choice([2, 0, 7])}")
        for _ in range(size):
            neighbours = np.minimum(rng.geometric(0.1, size=rng.integers(size + 1)), size) - 1
            lines.append(" ".join(map(str, [rng.choice(labels), len(neighbours), *neighbours])))
    return write(home, f"GINDataset/dataset/{name}/{name}.txt", "\n".join(lines) + "\n")


def _adjacency(rng, nodes):
    """A path, so that it is connected and its ends break ties in any ordering, and some chords."""
    return sparse.coo_matrix(np.eye(nodes, k=1) + (rng.random((nodes, nodes)) < 0.1) > 0, dtype=np.float32)


def reddit(home, name="reddit"):
    rng, path = np.random.default_rng(0), folder(home, name, f"{name}.zip")
    sparse.save_npz(path / f"{name}_graph.npz", _adjacency(rng, 14))
    arrays = {"label": rng.integers(41, size=14), "node_types": rng.integers(1, 4, size=14)}
    np.savez(path / "reddit_data.npz", feature=rng.random((14, 3)), node_ids=np.arange(14), **arrays)
    return path


def benchmark(home, name, *, dense=False):
    rng = np.random.default_rng(0)
    matrices = {"adj": _adjacency(rng, 14).tocsr(), "attr": sparse.csr_matrix(rng.integers(2, size=(14, 5)))}
    arrays = {"attr_matrix": matrices.pop("attr").toarray()} if dense else {}
    for prefix, matrix in matrices.items():
        arrays |= {
            f"{prefix}_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")
        }
    path = folder(home, name, f"{name}.zip") / f"{name}.npz"
    np.savez(path, labels=rng.integers(5, size=14), class_names=np.array(["a", "b"]), **arrays)
    return path


def ppi(home):
    rng, path = np.random.default_rng(0), folder(home, "ppi", "ppi.zip")
    for mode, ids, directed in [
        ("train", range(1, 21), True),
        ("valid", (21, 22), False),
        ("test", (23, 24), True),
    ]:
        graph_id = np.repeat(ids, 4)
        pairs = rng.integers(4, size=(len(graph_id) * 2, 2)) + np.repeat(np.arange(len(ids)) * 4, 8)[:, None]
        links = [{"source": u, "target": v} for u, v in [*rng.permutation(pairs).tolist(), (0, 7)]]
        nodes = [{"id": i} for i in rng.permutation(len(graph_id)).tolist()]
        # NetworkX now looks for "edges" where the published files have "links".
        stored = {
            "directed": directed,
            "multigraph": False,
            "graph": {},
            "nodes": nodes,
            "links": links,
            "edges": links,
        }
        write(path, f"{mode}_graph.json", json.dumps(stored))
        np.save(path / f"{mode}_graph_id.npy", graph_id)
        np.save(path / f"{mode}_feats.npy", rng.random((len(graph_id), 3)))
        np.save(path / f"{mode}_labels.npy", rng.integers(2, size=(len(graph_id), 4)))
    return path


def fraud(home, name):
    archive, file, nodes, relations = {
        "yelp": ("FraudYelp", "YelpChi", 30, ("rsr", "rtr", "rur")),
        "amazon": ("FraudAmazon", "Amazon", 3340, ("upu", "usu", "uvu")),
    }[name]
    rng = np.random.default_rng(0)
    ends = {
        f"net_{r}": np.append(rng.integers(nodes, size=(2, 40)), [[nodes - 1], [0]], axis=1)
        for r in relations
    }
    stored = {r: sparse.csc_matrix((np.ones(41), tuple(uv)), (nodes, nodes)) for r, uv in ends.items()}
    stored |= {
        "features": sparse.csc_matrix(rng.random((nodes, 2))),
        "label": rng.integers(2, size=(1, nodes)),
    }
    scipy.io.savemat(folder(home, name, f"{archive}.zip") / f"{file}.mat", stored)


def qm9(home):
    rng, atoms = np.random.default_rng(0), np.array([3, 5, 2])
    home.mkdir(exist_ok=True)
    positions = rng.random((10, 3)).astype(np.float32) * 2
    np.savez(
        home / "qm9_eV.npz",
        N=atoms,
        R=positions,
        Z=rng.integers(1, 9, 10),
        mu=rng.random(3),
        gap=rng.random(3),
    )
    np.savez_compressed(
        home / "qm9_edge.npz",
        n_node=atoms,
        n_edge=[2, 3, 2],
        src=[0, 2, 4, 1, 0, 0, 1],
        dst=[1, 0, 3, 2, 4, 1, 0],
        node_pos=positions,
        node_attr=rng.random((10, 11)),
        edge_attr=rng.random((7, 4)),
        targets=rng.random((3, 19)),
    )
    return positions


def knowledge(home, name):
    rng, path = np.random.default_rng(0), folder(home, name, f"{name}.tgz")
    entities = [f"{i:08}" if name == "wn18" else f"/m/0{i}x" for i in range(9)]
    relations = [f"/film/r{i}./to" for i in range(4)]
    for file, names in (("entities", entities), ("relations", relations)):
        write(path, f"{file}.dict", "".join(f"{i}\t{names[i]}\n" for i in rng.permutation(len(names))))
    triples = rng.integers((8, 4, 8), size=(30, 3))
    for file, rows in zip(("train", "valid", "test"), np.split(triples, [20, 25]), strict=True):
        write(
            path,
            f"{file}.txt",
            "".join(f"{entities[h]}\t{relations[r]}\t{entities[t]}\n" for h, r, t in rows),
        )
    return triples


_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
_RDF = {  # the address of a labelled entity, those of others, and the relations
    "aifb": (
        "http://www.aifb.uni-karlsruhe.de/Personen/viewPersonOWL/id{}instance",
        ["http://www.aifb.uni-karlsruhe.de/Projekte/viewProjektOWL/id{}instance"],
        [
            f"http://swrc.ontoware.org/ontology#{name}"
            for name in ("author", "employs", "name", "affiliation")
        ],
    ),
    "mutag": (
        "http://dl-learner.org/carcinogenesis#d{}",
        ["http://dl-learner.org/carcinogenesis#bond{}", "http://dl-learner.org/carcinogenesis#Carbon-{}"],
        [f"http://dl-learner.org/carcinogenesis#{name}" for name in ("hasAtom", "isMutagenic", "type")],
    ),
    "bgs": (
        "http://data.bgs.ac.uk/id/Lexicon/NamedRockUnit/R{}",
        [
            "http://data.bgs.ac.uk/id/Geochronology/Division/{}",
            "http://data.bgs.ac.uk/ref/CurrentStatus/a/b/{}",
        ],
        [
            f"http://data.bgs.ac.uk/ref/{name}"
            for name in ("Lexicon/hasAge", "Lexicon/hasLithogenesis", "short")
        ],
    ),
    "am": (
        "http://purl.org/collections/nl/am/proxy-{}",
        ["http://purl.org/collections/nl/am/t-{}", "http://purl.org/collections/nl/am/Title{}"],
        [f"http://purl.org/collections/nl/am/{name}" for name in ("maker", "material", "objectCategory")],
    ),
}


def rdf(home, name):
    rng, path = np.random.default_rng(0), folder(home, f"{name}-hetero", f"rdf/{name}-hetero.zip")
    labelled, others, relations = _RDF[name]
    heads = [f"<{form.format(i)}>" for form in (labelled, others[0]) for i in range(6)]
    tails = [
        *heads,
        *(f"<{others[-1].format(i)}>" for i in range(3)),
        '"a/b"',
        '"7"',
        "<http://example.org/x>",
    ]
    lines = [
        f"{rng.choice(heads)} <{rng.choice([*relations, _TYPE])}> {rng.choice(tails)} .\n" for _ in range(150)
    ]
    write(path, "first.nt", "".join(lines[:100]))
    write(path, "second.n3", "".join(lines[100:]))
    for file, members in (("trainingSet", (4, 0, 99, 2)), ("testSet", (1, 5))):
        rows = [[labelled.format(i), str(i), f"class{i % 3}"] for i in members]
        rows = [
            [number, entity, label] if name == "bgs" else [entity, number, label]
            for entity, number, label in rows
        ]
        write(path, f"{file}.tsv", "".join("\t".join(row) + "\n" for row in [["a", "b", "c"], *rows]))
    return path


def csv_graphs(home):
    """Two graphs of two node types, with every kind of column."""
    files = {
        "meta.yaml": """
dataset_name: shop
separator: "|"
node_data:
- {file_name: users.csv, ntype: user, node_id_field: name}
- {file_name: items.csv, ntype: item}
edge_data:
- {file_name: buys.csv, etype: [user, buys, item], src_id_field: who}
- {file_name: knows.csv, etype: [user, knows, user]}
graph_data: {file_name: graphs.csv}
""",
        "users.csv": "graph_id|name|age|feat|train_mask|w\n"
        "7|cy|31|0.5,1.5|True|1.0\n3|bob|45|1.0,2|False|2.0\n7|Zed|5|-1,1e-3|True|3.0\n3|ann|8|0,0|False|4.0\n",
        "items.csv": "node_id|graph_id|code|price|grid\n"
        "10|3|1,2|1.5|[[1,2],[3,4]]\n9|3|3,4||[[5,6],[7,8]]\n10|7|5,6|2|[[0,0],[0,1]]\n",
        "buys.csv": "graph_id|who|dst_id|stars\n7|Zed|10|4\n3|bob|9|5\n3|ann|10|1\n7|cy|10|2\n",
        "knows.csv": "graph_id|src_id|dst_id\n3|bob|ann\n7|cy|cy\n3|ann|bob\n",
        "graphs.csv": "graph_id|label|size\n7|1|0.5,2.5\n3|0|1.5,3.5\n",
    }
    for name, text in files.items():
        write(home, f"shop/{name}", text)
    return home / "shop"


def everything(home):
    planetoid(home, "cora_v2")
    planetoid(home, "citeseer", gaps=4)
    planetoid(home, "pubmed")
    tu(home, "FULL", ["graph_labels", "node_labels", "node_attributes", "edge_labels"])
    tu(home, "LABELS", ["graph_labels", "node_labels"])
    tu(home, "BARE", ["graph_attributes"])
    gin(home, "TAGGED", [2, 1, 0])
    gin(home, "SPARSE", [9, 3, 40])
    reddit(home)
    reddit(home, "reddit_self_loop")
    for name in ("cora_full", "coauthor_cs", "coauthor_physics", "amazon_co_buy_computer"):
        benchmark(home, name)
    benchmark(home, "amazon_co_buy_photo", dense=True)
    for make in (ppi, qm9, csv_graphs):
        make(home)
    for make, names in (
        (fraud, ("yelp", "amazon")),
        (knowledge, ("FB15k-237", "FB15k", "wn18")),
        (rdf, _RDF),
    ):
        for name in names:
            make(home, name)
