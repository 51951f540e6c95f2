"""Matrix Market files: entry (i, j) is an edge from node i to node j."""

import io
import re

import numpy as np

from nervure.io._files import File, line_at, quoted
from nervure.io._graph_data import GraphData, Options, check_node_count, checked_floats
from nervure.io._labels import add_sibling_labels
from nervure.io._table import NUMBER

_BANNER = re.compile(
    r"\s*%%?MatrixMarket +matrix +(coordinate|array) +(pattern|integer|real|double) +"
    r"(general|symmetric|skew-symmetric) *(?=\n)",
    re.IGNORECASE,
)
_INDEX = "[0-9]{1,18}"
_VALUES = {"pattern": [], "integer": [f"-?{_INDEX}"], "real": [rf"(?!\+){NUMBER.pattern}"]}


def read_matrix_market(file: File, options: Options) -> GraphData:
    import scipy.io
    import scipy.sparse

    text = file.read_text().replace("\t", " ")
    banner = _BANNER.match(text)
    if banner is None:
        raise file.error(
            "line 1 should be '%%MatrixMarket matrix', coordinate or array, then pattern, integer or real, "
            f"then general, symmetric or skew-symmetric; found {text[:70].partition(chr(10))[0]!r}"
        )
    form, field, symmetry = (word.lower().replace("double", "real") for word in banner.groups())
    body = "\n" * banner[0].count("\n") + re.sub(r"\n *%.*", "\n", text[banner.end() :])
    nodes, entries = _checked_body(file, body, form, field, symmetry)

    # SciPy counts lines from the banner, so blanked lines stay in and its messages name the right one.
    clean = f"%%MatrixMarket matrix {form} {field} {symmetry}{body}"
    src = dst = weight = np.zeros(0, np.int64)
    if entries:
        with file.reading("is not a valid Matrix Market file"):
            matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(clean.encode())))
        src, dst, weight = matrix.row, matrix.col, matrix.data
    data = GraphData(src, dst, {"id": np.arange(1, nodes + 1, dtype=np.int64)})
    if field != "pattern":
        data.edata["weight"] = checked_floats(file, "weight", weight)
    add_sibling_labels(data, file, options)
    return data


def _checked_body(file: File, body: str, form: str, field: str, symmetry: str) -> tuple[int, int]:
    """The node and entry counts. SciPy would trust the header and skip what follows a number."""
    sparse = form == "coordinate"
    size = re.match(rf"\s*({_INDEX}) +({_INDEX}){f' +({_INDEX})' if sparse else ''} *(?=\n)", body)
    if size is None:
        line = line_at(body, len(body) - len(body.lstrip()))
        raise file.error(
            f"line {line} should give the rows, the columns{' and the entry count' if sparse else ''}"
        )
    nodes, columns = int(size[1]), int(size[2])
    if nodes != columns:
        raise file.error(f"holds a {nodes:,} x {columns:,} matrix, but a graph's matrix is square")

    cells = [_INDEX, _INDEX] * sparse + _VALUES[field]
    if fault := re.compile(rf"\n(?! *+(?:{' +'.join(cells)} *)?(?:\n|\Z))(.*)").search(body, size.end()):
        expected = ["two indices from 1"] * sparse + [f"a finite {field} value"] * (field != "pattern")
        raise file.error(
            f"line {line_at(body, fault.start(1))}: {quoted(fault[1])} is not {' and '.join(expected)}"
        )

    triangle = {"general": nodes * nodes, "symmetric": nodes * (nodes + 1) // 2}
    claimed = int(size[3]) if sparse else triangle.get(symmetry, nodes * (nodes - 1) // 2)
    held = body.count("\n", size.end()) - 1 - len(re.compile(r"\n *(?=\n)").findall(body, size.end()))
    if held != claimed:
        raise file.error(f"its header claims {claimed:,} entries, but it holds {held:,}")
    check_node_count(file, nodes, 2 * held)
    return nodes, held
