"""ALIGNN and dgllife's models, as their users call them. `dgl` is whichever the interpreter provides.

Each builder gives a model and a step, which batches the graphs and returns the model's outputs.
"""

import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dgl
import numpy as np
import torch
from dgllife import model as zoo
from dgllife import utils
from dgllife.model.model_zoo.gatv2_predictor import GATv2Predictor
from rdkit import Chem
from rdkit.Chem import AllChem

Program = tuple[torch.nn.Module, Callable[[], Any]]

# Aspirin, caffeine, ibuprofen, paracetamol, nicotine, diazepam, a salt (two nodes without edges) and glucose.
SMILES = [
    "CC(=O)Oc1ccccc1C(=O)O", "Cn1cnc2c1c(=O)n(C)c(=O)n2C", "CC(C)Cc1ccc(cc1)C(C)C(=O)O", "CC(=O)Nc1ccc(O)cc1",
    "CN1CCCC1c1cccnc1", "CN1C(=O)CN=C(c2ccccc2)c2cc(Cl)ccc12", "[Na+].[Cl-].CCO", "OCC1OC(O)C(O)C(O)C1O",
]  # fmt: skip
ATOMS, BONDS = 74, 13


def _molecules(loops: bool = True, atoms: Any = None, bonds: Any = None) -> list[Any]:
    featurizers = {
        "node_featurizer": atoms or utils.CanonicalAtomFeaturizer(),
        "edge_featurizer": bonds or utils.CanonicalBondFeaturizer(self_loop=loops),
    }
    return [utils.smiles_to_bigraph(smiles, add_self_loop=loops, **featurizers) for smiles in SMILES * 4]


def _predictor(make: Callable[[], Any], edges: bool = False, loops: bool = True) -> Program:
    graphs, model = _molecules(loops), make()

    def step() -> Any:
        g = dgl.batch(graphs)
        return model(g, g.ndata["h"], *[g.edata["e"]] * edges)

    return model, step


def _gin() -> Program:
    graphs = _molecules(True, utils.PretrainAtomFeaturizer(), utils.PretrainBondFeaturizer())
    model = zoo.GINPredictor([120, 3], [6, 3], dropout=0.0)

    def step() -> Any:
        g = dgl.batch(graphs)
        nodes = [g.ndata["atomic_number"], g.ndata["chirality_type"]]
        return model(g, nodes, [g.edata["bond_type"], g.edata["bond_direction_type"]])

    return model, step


def _ogb(kind: str) -> Program:
    graphs, model = _molecules(), zoo.GNNOGBPredictor(BONDS, num_node_types=ATOMS, gnn_type=kind)

    def step() -> Any:
        g = dgl.batch(graphs)
        return model(g, g.ndata["h"].argmax(1), g.edata["e"])

    return model, step


def _placed(smiles: str) -> tuple[Any, np.ndarray]:
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(mol, randomSeed=0)
    mol = Chem.RemoveHs(mol)
    # dgllife needs an atom's distance to itself to come out as exactly 0.
    return mol, np.round(mol.GetConformer().GetPositions() * 1024) / 1024


def _on_distances(make: Callable[[], Any]) -> Program:
    graphs, model = [], make()
    for mol, xyz in map(_placed, SMILES[:6]):
        g = utils.mol_to_complete_graph(mol, canonical_atom_order=False)
        u, v = g.edges()
        g.ndata["z"] = torch.tensor([atom.GetAtomicNum() for atom in mol.GetAtoms()])
        g.edata["d"] = torch.tensor(np.linalg.norm(xyz[u] - xyz[v], axis=1, keepdims=True)).float()
        graphs.append(g)

    def step() -> Any:
        g = dgl.batch(graphs * 4)
        return model(g, g.ndata["z"], g.edata["d"])

    return model, step


def _complexes(build: Callable[..., Any]) -> list[Any]:
    """Pairs of molecules, side by side as a ligand and a protein are."""
    pairs = itertools.pairwise(map(_placed, SMILES[:6]))
    return [build(ligand, protein, here, there + 3.0) for (ligand, here), (protein, there) in pairs]


def _acnn() -> Program:
    sizes = {"max_num_ligand_atoms": 24, "max_num_protein_atoms": 24}
    graphs = _complexes(partial(utils.ACNN_graph_construction_and_featurization, **sizes))
    model = zoo.ACNN(features_to_use=torch.tensor([6.0, 7.0, 8.0]))
    return model, lambda: model(dgl.batch(graphs))


def _potential_net() -> Program:
    vars(np).setdefault("long", np.int64)  # dgllife uses it, and the NumPy that real DGL needs lacks it
    bonds, near = zip(*_complexes(utils.PN_graph_construction_and_featurization), strict=True)
    model = zoo.PotentialNet(44, 48, 48, 48, 9, 2, 2, [48, 24], [0.0, 0.0, 0.0])
    return model, lambda: model(dgl.batch(list(bonds)), dgl.batch(list(near)))


def _reaction_center() -> Program:
    graphs, model = _molecules(False)[:8], zoo.WLNReactionCenter(ATOMS, BONDS - 1, 4)
    complete = [utils.smiles_to_complete_graph(smiles, add_self_loop=True) for smiles in SMILES]
    pairs = torch.linspace(-1, 1, 4 * sum(g.num_edges() for g in complete)).reshape(-1, 4)

    def step() -> Any:
        g = dgl.batch(graphs)
        return model(g, dgl.batch(complete), g.ndata["h"], g.edata["e"], pairs)[0]

    return model, step


def _reaction_ranking() -> Program:
    graphs, model = _molecules(False)[:8], zoo.WLNReactionRanking(ATOMS, BONDS - 1)

    def step() -> Any:
        g, products = dgl.batch(graphs), dgl.batch([graph for graph in graphs for _ in range(3)])
        changed = products.ndata["h"], products.edata["e"].flip(0)
        return model(g, g.ndata["h"], g.edata["e"], products, *changed, torch.zeros(24, 1), [3] * 8)

    return model, step


def _dgmg() -> Program:
    kinds = Chem.rdchem.BondType
    model = zoo.DGMG(["C", "N", "O"], [kinds.SINGLE, kinds.DOUBLE, kinds.AROMATIC], dropout=0.0)
    mol = Chem.MolFromSmiles(SMILES[3])
    actions = model.env.get_decision_sequence(mol, list(range(mol.GetNumAtoms())))
    return model, lambda: model(actions=actions, compute_log_prob=True)


def _jtvae() -> Program:
    from dgllife.data import JTVAECollator, JTVAEDataset

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "smiles.txt"
        file.write_text("\n".join(SMILES[i] for i in (0, 2, 3, 4)))
        vocab = utils.JTVAEVocab(file)
        vocab.vocab.sort()  # it comes from a set
        vocab.slots = [vocab.slots[vocab.vmap[smiles]] for smiles in vocab.vocab]
        vocab.vmap = {smiles: i for i, smiles in enumerate(vocab.vocab)}
        data = JTVAEDataset(file, vocab)
    items, model = [data[i] for i in range(len(data))], zoo.JTNNVAE(vocab, 64, 16, 3)

    def step() -> Any:
        torch.manual_seed(0)  # it samples its latent vectors
        return model(*JTVAECollator()(items), beta=0.1)[0]

    return model, step


def _alignn(forces: bool) -> Program:
    from alignn.graphs import Graph, compute_bond_cosines
    from alignn.models.alignn import ALIGNN, ALIGNNConfig
    from alignn.models.alignn_atomwise import ALIGNNAtomWise, ALIGNNAtomWiseConfig
    from jarvis.core.atoms import Atoms

    # Rattled rock salt. An atom meets several images of another, so edges are repeated.
    corners, random = np.array(list(itertools.product([0, 0.5], repeat=3))), np.random.RandomState(0)
    elements = ["Mg" if round(2 * corner.sum()) % 2 else "O" for corner in corners]
    crystals = [
        Atoms(np.eye(3) * side, corners + random.normal(0, 0.02, (8, 3)), elements, cartesian=False)
        for side in np.linspace(4.0, 4.6, 8)
    ]
    graphs = [Graph.atom_dgl_multigraph(atoms, cutoff=5.0, compute_line_graph=False) for atoms in crystals]
    lattices = torch.tensor(np.array([atoms.lattice_mat for atoms in crystals])).float()
    if forces:
        sizes = {"atom_input_features": 92, "stresswise_weight": 0.1}
        model = ALIGNNAtomWise(ALIGNNAtomWiseConfig(name="alignn_atomwise", **sizes))
    else:
        model = ALIGNN(ALIGNNConfig(name="alignn", alignn_layers=2, gcn_layers=2, hidden_features=64))

    def step() -> Any:
        g = dgl.batch(graphs)
        lines = g.line_graph(shared=True)
        lines.apply_edges(compute_bond_cosines)
        result = model((g, lines, lattices))
        return (result["out"], result["grad"], result["stresses"]) if forces else result

    return model, step


PROGRAMS: dict[str, Callable[[], Program]] = {
    "ALIGNN, forces and stress": partial(_alignn, True),
    "ALIGNN, property": partial(_alignn, False),
    "GCN": partial(_predictor, partial(zoo.GCNPredictor, ATOMS)),
    "GAT": partial(_predictor, partial(zoo.GATPredictor, ATOMS)),
    "GATv2": partial(
        _predictor, partial(GATv2Predictor, ATOMS, [32, 32], [4, 4], agg_modes=["flatten", "mean"])
    ),
    "GraphSAGE": partial(_predictor, partial(zoo.GraphSAGE, ATOMS)),
    "NF": partial(_predictor, partial(zoo.NFPredictor, ATOMS), loops=False),
    "AttentiveFP": partial(_predictor, partial(zoo.AttentiveFPPredictor, ATOMS, BONDS - 1), True, False),
    "MPNN": partial(_predictor, partial(zoo.MPNNPredictor, ATOMS, BONDS - 1), True, False),
    "Weave": partial(_predictor, partial(zoo.WeavePredictor, ATOMS, BONDS), True),
    "PAGTN": partial(_predictor, partial(zoo.PAGTNPredictor, ATOMS, 64, 32, BONDS, dropout=0.0), True),
    "GIN": _gin,
    "OGB GCN": partial(_ogb, "gcn"),
    "OGB GIN": partial(_ogb, "gin"),
    "SchNet": partial(_on_distances, zoo.SchNetPredictor),
    "MGCN": partial(_on_distances, zoo.MGCNPredictor),
    "ACNN": _acnn,
    "PotentialNet": _potential_net,
    "WLN reaction centre": _reaction_center,
    "WLN reaction ranking": _reaction_ranking,
    "DGMG": _dgmg,
    "JT-VAE": _jtvae,
}
