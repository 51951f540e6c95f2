"""The LINQS form: `<name>.content` has an id, features and a class on each line, `<name>.cites` the edges."""

from nervure.io._files import File
from nervure.io._graph_data import GraphData, Options
from nervure.io._ids import Lookup, locate_ends, read_unique_ids
from nervure.io._labels import read_labels
from nervure.io._table_folder import read_features
from nervure.io._text_table import read_text_table

SUFFIXES = (".content", ".cites")


def read_linqs(file: File, options: Options) -> GraphData:
    """Read the pair to which `file` belongs."""
    content, cites = (file.sibling(file.stem + suffix) for suffix in SUFFIXES)
    if content is None or cites is None:
        raise file.error(f"needs both {file.stem}.content and {file.stem}.cites in one folder")
    nodes, edges = read_text_table(content, header=False), read_text_table(cites, header=False)
    last = len(nodes.columns) - 1
    if last < 1:
        raise nodes.error(0, 0, "is alone on its line; expected an id, the features and a class")
    if all(len(row.cells) > last + 1 for row in nodes.layout.sample) and nodes.is_numeric(last):
        fix = "fill in a class after it, or delete the separators at the ends of the lines"
        raise nodes.error(0, last, f"could be the class, or a feature before an empty class; {fix}")
    if len(edges.columns) != 2:
        raise edges.error(0, 0, f"starts a line of {len(edges.columns)} cell(s); expected two ids")

    ids = read_unique_ids(nodes, 0, strings=False, mixed=True)  # CiteSeer has both numbers and names
    ends = locate_ends(edges, [0, 1], Lookup(ids), nodes)
    data = GraphData(ends[:, 0], ends[:, 1], {"id": ids})
    if last > 1:
        data.ndata["feat"] = read_features(nodes, list(range(1, last)), "correct it")[0]
    data.set_labels(*read_labels(nodes, last, options.unlabelled))
    return data
