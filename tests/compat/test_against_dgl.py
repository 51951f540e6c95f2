"""Calls on graphs that no recorded case covers give what real DGL gives."""

import pytest

import nervure.compat.dgl as dgl
from tests.real_dgl import assert_same, described, run_in_dgl

SET_UP = """
import networkx as nx, scipy.sparse, torch
fn = dgl.function
def shop():
    g = dgl.heterograph({
        ("user", "rates", "item"): ([0, 1, 1, 3], [0, 0, 2, 2]),
        ("user", "knows", "user"): ([0, 2, 3], [1, 1, 0]),
        ("item", "shown", "user"): ([2, 0, 1], [1, 2, 2]), ("user", "buys", "item"): ([4], [1])})
    g.ndata["x"] = {"user": torch.arange(10.0).view(5, 2), "item": -torch.arange(6.0).view(3, 2)}
    g.edata["w"] = {t: torch.arange(g.num_edges(t) * 1.0) for t in g.canonical_etypes}
    return g
def rings():
    g = dgl.batch([dgl.graph((list(range(n)), [*range(1, n), 0])) for n in (3, 1, 4)])
    g.ndata["x"] = g.edata["x"] = torch.cos(torch.arange(16.0)).view(8, 2)
    return g
def after(g, change):
    change(g)
    return g
gather = fn.copy_u("x", "m"), fn.sum("m", "x")
def rename(nodes):
    return {"y": nodes.data["x"]}
def sides(g):
    return g.ntypes, g.srctypes, g.dsttypes, g.is_unibipartite, g.is_block, g.num_src_nodes()
def counts(g):
    return g, [g.batch_num_nodes(t) for t in g.ntypes], [g.batch_num_edges(t) for t in g.etypes]
"""
CALLS = [
    "dgl.from_networkx(nx.cycle_graph(4))",
    "dgl.from_networkx(nx.Graph([('c', 'a'), ('b', 'c'), ('d', 'a'), ('a', 'b')]))",
    "dgl.from_networkx(nx.MultiDiGraph([(2, 0), (0, 1), (2, 0)]))",
    "dgl.DGLGraph(nx.path_graph(3))",
    "dgl.bipartite_from_scipy(scipy.sparse.eye(2, 3, 1).tocsr(), 'u', 'e', 'a', eweight_name='w')",
    "sides(dgl.heterograph({('u', 'e', 'a'): ([0], [1])}, {'u': 2, 'a': 3, 'idle': 1}))",
    "sides(dgl.rand_bipartite('u', 'e', 'a', 2, 3, 4))",
    "sides(shop()['rates'])",
    "sides(dgl.create_block({('u', 'e', 'u'): ([0], [1]), ('a', 'f', 'u'): ([3], [0])}))",
    "shop()['user', :, 'item']",
    "shop()[:, :, 'user']",
    "shop()[:, :, :]",
    "shop().reverse(copy_edata=True)",
    "dgl.add_self_loop(shop(), etype='knows')",
    "dgl.add_nodes(shop(), 2, {'y': torch.ones(2)}, 'item')",
    "dgl.add_edges(shop(), [7], [4], etype='buys')",
    "dgl.remove_nodes(shop(), [1], 'user', store_ids=True)",
    "dgl.remove_edges(shop(), [1], 'rates', store_ids=True)",
    "counts(dgl.remove_nodes(dgl.batch([shop(), shop()]), [1, 7], 'user'))",
    "counts(dgl.remove_self_loop(rings()))",
    "counts(dgl.add_self_loop(rings()))",
    "counts(dgl.batch([shop(), shop()], ndata=['x'], edata=None))",
    "dgl.slice_batch(dgl.batch([shop(), shop()]), 1, store_ids=True)",
    "dgl.merge([shop(), dgl.add_edges(shop(), [6], [0], etype='buys')])",
    "dgl.sum_nodes(dgl.batch([shop(), shop()]), 'x', ntype='item')",
    "dgl.topk_edges(rings(), 'x', 1, sortby=-1)",
    "dgl.topk_nodes(rings(), 'x', 3)[0]",
    "dgl.topk_nodes(rings(), 'x', 3, sortby=0, descending=False)[0]",
    "dgl.broadcast_nodes(dgl.graph(([0], [1])), torch.arange(3.0))",
    "dgl.segmented_knn_graph(rings().ndata['x'], 2, [3, 5]).batch_num_edges()",
    "dict(rings().nodes[None].data), dict(rings().edges[None].data)",
    "after(shop(), lambda g: g.apply_edges(fn.u_dot_v('x', 'x', 's')))",
    "after(shop(), lambda g: g.pull([0, 1], fn.copy_u('x', 'm'), fn.sum('m', 'h'), etype='rates'))",
    "after(shop(), lambda g: g.send_and_recv([0, 2], fn.copy_u('x', 'm'), fn.sum('m', 'x'), etype='shown'))",
    "after(shop(), lambda g: g.apply_nodes(lambda n: {'y': n.data['x'] * 2}, [1], ntype='item'))",
    "shop().filter_edges(lambda e: e.data['w'] > 1, etype='rates')",
    "list(shop().to_networkx(['x']).nodes(data=True))",
    "list(shop().to_networkx(None, ['w']).edges(data=True))",
    "after(rings(), lambda g: g.update_all(*gather, rename))",
    "after(rings(), lambda g: g.pull([1], *gather, rename))",
    "after(shop(), lambda g: g.multi_update_all({'shown': (*gather, rename)}, 'sum'))",
    "after(shop(), lambda g: g.multi_update_all({'shown': gather}, 'sum', rename))",
    "sorted(shop().metagraph().edges)",
]


@pytest.mark.slow
def test_calls_give_real_dgls_results(tmp_path):
    code = f"{SET_UP}\nout = {{call: eval(call) for call in {CALLS!r}}}"
    theirs, names = run_in_dgl(code, tmp_path), {"dgl": dgl}
    exec(code, names)
    assert_same(described(names["out"]), theirs)
