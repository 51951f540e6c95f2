"""What DGL's programs do beyond its documented calls."""

import copy
import importlib
import pickle

import numpy as np
import pytest
import torch

import nervure.compat.dgl as dgl


class Chain(dgl.DGLGraph):
    def __init__(self, name):
        super().__init__(([0, 1], [1, 2]))
        self.name = name


def test_a_subclass_stays_with_the_graphs_that_keep_its_attributes():
    g = Chain("a")
    for same in (g.clone(), g.int(), g.to("cpu"), dgl.add_self_loop(g), pickle.loads(pickle.dumps(g))):
        assert (type(same), same.name) == (Chain, "a")
    for derived in (dgl.batch([g, g]), g.subgraph([0]), dgl.reverse(g), g.line_graph(), dgl.to_simple(g)):
        assert type(derived) is dgl.DGLGraph


def test_blocks_have_their_class():
    g, kind = Chain("a"), importlib.import_module(f"{dgl.__name__}.heterograph").DGLBlock
    drawn = dgl.dataloading.NeighborSampler([1]).sample(g, [1])[2][0]
    for block in (drawn, dgl.to_block(g), dgl.create_block(([0], [0])), copy.deepcopy(drawn), drawn.int()):
        assert type(block) is kind
    assert type(pickle.loads(pickle.dumps(drawn))) is kind
    assert type(dgl.block_to_graph(drawn)) is dgl.DGLGraph


def test_reverse_takes_the_old_names_of_its_options():
    g = Chain("a")
    g.ndata["x"], g.edata["w"] = torch.ones(3), torch.ones(2)
    for new in (g.reverse(share_ndata=False, share_edata=True), dgl.reverse(g, False, share_edata=True)):
        assert (list(new.ndata), list(new.edata)) == ([], ["w"])
    with pytest.raises(dgl.DGLError, match="reverse"):
        dgl.reverse(None)


def test_apply_each_goes_one_level_down():
    assert dgl.apply_each({"a": [1], "b": [1, 2]}, len) == {"a": 1, "b": 2}
    assert dgl.apply_each((2, 3), pow, 2) == [4, 9]
    assert dgl.apply_each(torch.ones(2, 3), torch.sum, dim=0).tolist() == [2, 2, 2]


def test_casts_change_the_floats_of_a_clone():
    g = Chain("a")
    g.ndata["y"], g.edata["w"] = torch.arange(3), torch.ones(2)
    wide = dgl.to_double(g)
    assert (wide.ndata["y"].dtype, wide.edata["w"].dtype) == (torch.int64, torch.float64)
    assert g.edata["w"].dtype == dgl.to_float(wide).edata["w"].dtype == torch.float32


def test_a_materialized_subgraph_no_longer_sees_its_parent():
    g = Chain("a")
    g.ndata["x"] = torch.ones(3)
    sub = g.subgraph([1]).materialize_data()
    g.ndata["x"].zero_()
    assert sub.ndata["x"].tolist() == [1]


def test_a_sampler_may_call_or_replace_the_step_that_marks_features():
    class Counting(dgl.dataloading.NeighborSampler):
        def assign_lazy_features(self, result):
            dgl.set_src_lazy_features(result[2][0], [dgl.NID])
            return len(super().assign_lazy_features(result)[0])

    assert Counting([1, 1]).sample(Chain("a"), [2]) == 3


def test_names_from_dgls_corners():
    assert importlib.import_module(f"{dgl.__name__}.udf").EdgeBatch is dgl.EdgeBatch
    assert dgl.multiprocessing.get_context is torch.multiprocessing.get_context
    assert dgl.laplacian_pe is dgl.lap_pe
    with pytest.warns(dgl.base.DGLWarning, match="careful"):
        dgl.base.dgl_warning("careful")


def test_a_loader_hands_rows_to_a_sampler_of_ones_own():
    class Echo(dgl.dataloading.Sampler):
        def sample(self, g, indices):
            return indices

    pairs = torch.tensor([[0, 1], [1, 2], [2, 0]])
    batches = dgl.dataloading.DataLoader(Chain("a"), pairs, Echo(), batch_size=2)
    assert [each.tolist() for each in batches] == [[[0, 1], [1, 2]], [[2, 0]]]
    typed = dgl.dataloading.DataLoader(Chain("a"), {"p": pairs, "q": [7]}, Echo(), batch_size=2)
    assert dgl.apply_each(list(typed)[1], torch.Tensor.tolist) == {"p": [[2, 0]], "q": [7]}


def test_a_saved_mask_is_not_taken_for_ids(tmp_path):
    g = Chain("a")
    g.ndata["train"] = torch.tensor([False, True, True])
    dgl.save_graphs(str(tmp_path / "g.bin"), g)
    mask = dgl.load_graphs(str(tmp_path / "g.bin"))[0][0].ndata["train"]
    with pytest.raises(dgl.DGLError, match="nodes holds only 0 and 1 as uint8"):
        g.subgraph(mask)
    with pytest.raises(dgl.DGLError, match="indices holds only 0 and 1 as uint8"):
        dgl.dataloading.DataLoader(g, mask, dgl.dataloading.NeighborSampler([1]))


def test_gated_steps_take_types_as_floats_or_a_mask():
    g, x, types, layer = Chain("a"), torch.eye(3), torch.tensor([1, 0]), dgl.nn.GatedGraphConv(3, 3, 2, 2)
    for given in (types.float(), types.bool()):
        assert torch.equal(layer(g, x, given), layer(g, x, types))
    for wrong in (0.5, float("nan"), float("inf")):
        with pytest.raises(dgl.DGLError, match="etypes must hold integers"):
            layer(g, x, torch.tensor([wrong, 0]))


@pytest.mark.parametrize("column", [np.float32, np.float64, list, tuple])
def test_graphs_are_built_from_whole_floats(column):
    edges = column([0.0, 2.0]), column([1.0, 1.0])
    typed = dgl.heterograph({("a", "b", "c"): edges})
    for g in (dgl.graph(edges), typed, dgl.create_block(edges), dgl.DGLGraph(edges, multigraph=True)):
        assert (g.idtype, [end.tolist() for end in g.edges()]) == (torch.int64, [[0, 2], [1, 1]])
    for wrong in (0.5, np.nan, np.inf, 1e30):
        with pytest.raises(dgl.DGLError, match="must hold integers"):
            dgl.graph((column([0.0, wrong]), column([1.0, 1.0])))
