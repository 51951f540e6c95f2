"""Knowledge graphs as triples: a head, a relation and a tail on each row, in one file or in three."""

import re

import numpy as np

from nervure.io._edge_list import check_named_rows, edge_list_of, named_ends
from nervure.io._files import File, quoted
from nervure.io._graph_data import GraphData, Options
from nervure.io._ids import positions, read_ids, read_unique_ids
from nervure.io._labels import one_spelling
from nervure.io._split_columns import SPLITS, take_edge_masks
from nervure.io._table import STRING, Table, distinct, first, key
from nervure.io._text_table import TextTable, read_text_table

SUFFIXES = (".txt", ".tsv", ".csv")
_AS_EDGES = "plain edges are one file, in which a column named split may say train, val or test"
_HEAD, _RELATION, _TAIL = (
    re.compile(rf"(?:{words})(?:entity)?(?:id|name)?")
    for words in ("h|head|s|subject", "r|rel|relation|relationtype|p|predicate|e?type", "t|tail|o|object")
)


def _named_columns(names: list[str], *, any_ends: bool = True) -> list[int] | None:
    """The head, relation and tail columns, if the names tell. With `any_ends`, source and target do too."""
    head, relation, tail = (
        next((i for i, name in enumerate(names) if role.fullmatch(key(name))), None)
        for role in (_HEAD, _RELATION, _TAIL)
    )
    ends = [head, tail] if head is not None and tail is not None else any_ends and named_ends(names)
    return [ends[0], relation, ends[1]] if ends and relation is not None else None


def _values(table: Table, columns: list[int]) -> list[set[str]]:
    return [set(map(str.strip, set(table.text(column).tolist()))) for column in columns]


def _looks_like_triples(table: Table) -> bool:
    """Whether the middle of three columns is words that name no node, and the last is not weights."""
    if table.names:
        return _named_columns(table.names, any_ends=False) is not None
    if len(table.columns) != 3 or (table.is_numeric(1) and table.is_numeric(2)):
        return False
    heads, middles, tails = _values(table, [0, 1, 2])
    relations = not table.is_numeric(1) and not middles & heads
    if not table.is_numeric(2):
        if relations and heads & tails:
            return True
        table.numbers(2, "correct it, or pass weight=False to read no weights, or triples=True for triples")
    if relations and len(tails) > len(middles) and 2 * len(heads & tails) > len(tails):
        fix = "pass triples=True if it is a relation, or triples=False if it is a node and a weight follows"
        raise table.error(0, 1, f"is ambiguous; {fix}")
    return False


def read_edges_or_triples(file: File, options: Options) -> GraphData:
    """One text table, which is an edge list unless its names, its content or `triples=` say otherwise."""
    table = read_text_table(
        file, header=options.header, is_header=lambda cells: bool(named_ends(cells) or _named_columns(cells))
    )
    undecided = options.triples is None and options.weight is None
    if options.triples or (undecided and _looks_like_triples(table)):
        data = _joined([table], options)
        data.edata |= take_edge_masks(table, dict.fromkeys(range(len(table.columns))))
        return data
    return edge_list_of(table, options)


def find_splits(folder: File) -> dict[str, File]:
    """The files such as train.txt, by the name of their mask."""
    found: dict[str, File] = {}
    for mask, stems in SPLITS.items():
        for file in folder.children():
            if file.stem in stems and file.suffix in SUFFIXES and found.setdefault(mask, file) is not file:
                raise folder.error(f"holds both {quoted(found[mask].name)} and {quoted(file.name)}; keep one")
    return found


def read_triple_folder(folder: File, options: Options) -> GraphData:
    """The training triples, then those for validation and testing, with a mask for each file."""
    files = find_splits(folder)
    tables = [
        read_text_table(file, header=options.header, is_header=lambda cells: bool(_named_columns(cells)))
        for file in files.values()
    ]
    lists = {file.name: file for file in folder.children()}
    data = _joined(tables, options, lists.get("entities.dict"), lists.get("relations.dict"))
    part = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    data.edata |= {mask: part == i for i, mask in enumerate(files)}
    return data


def _columns(table: TextTable) -> list[int]:
    columns = _named_columns(table.names or [])
    if columns is None and named_ends(table.names or []):
        raise table.file.error(
            f"has no column named relation, so it is an edge list, not triples; {_AS_EDGES}"
        )
    columns = columns or sorted(set(range(len(table.columns))) - set(table.row_numbers()))
    if not len(table):
        raise table.file.error("holds no triples")
    if len(columns) != 3:
        fix = f"give a head, a relation and a tail, separated by a tab; {_AS_EDGES}"
        raise table.error(0, 0, f"starts a line of {len(columns)} cell(s); {fix}")
    check_named_rows(table)
    return columns


def _check_order(tables: list[TextTable], columns: list[list[int]], options: Options) -> None:
    """Refuse a table without names whose middle column seems to hold entities."""
    if options.header is not None:
        return
    relations, entities = set[str](), set[str]()
    for table, each in zip(tables, columns, strict=True):
        heads, middles, tails = _values(table, each)
        if all(map(table.is_numeric, each)):
            # Relations and entities share their numbers, but there are fewer relations.
            shared = len(middles & heads)
            wrong = not (entities or options.triples) and shared > max(len(heads & tails), len(heads) / 2)
        elif entities:
            wrong = len(middles & entities) > len(middles & relations)
        else:  # heads and tails are the two columns that share the most names
            wrong = max(len(middles & heads), len(middles & tails)) > len(heads & tails)
        if wrong and _named_columns(table.names or []) is None:
            raise table.file.error(
                f"{table.title(each[1])} holds entities, not relations; add a header such as "
                "head,tail,relation, or pass header=False if the relation is in the middle"
            )
        relations |= middles
        entities |= heads | tails


def _joined(
    tables: list[TextTable], options: Options, entities: File | None = None, relations: File | None = None
) -> GraphData:
    columns = list(map(_columns, tables))
    _check_order(tables, columns, options)
    ids, ends = _numbered(tables, [each[::2] for each in columns], entities, options.string_ids)
    names, types = _numbered(tables, [each[1:2] for each in columns], relations, False)
    if relations is None and names.dtype == STRING and not options.string_ids:
        unified, merged = distinct(
            np.array(one_spelling(tables[0], columns[0][1], names.tolist(), None), object)
        )
        names, types = np.array(unified, STRING), merged[types]
    if relations is None:  # as classes are, so that the numbers do not depend on the order of the rows
        order = np.argsort(names)
        names, types = names[order], np.argsort(order)[types]
    metadata = {"relation_names": list(map(str, names.tolist()))}
    return GraphData(ends[:, 0], ends[:, 1], {"id": ids}, {"_TYPE": types[:, 0]}, metadata)


def _numbered(
    tables: list[TextTable], columns: list[list[int]], listing: File | None, strings: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct names in these C columns of all tables, and each cell's index among them (R, C)."""
    parts = [read_ids(table, each, strings=True) for table, each in zip(tables, columns, strict=True)]
    if listing is None:
        every = Table(tables[0].file, None, [np.concatenate([names for names, _ in parts]).astype(object)])
        ids, codes = read_ids(every, [0], strings=strings, mixed=True)
        numbers = np.split(codes[:, 0], np.cumsum([len(names) for names, _ in parts[:-1]], dtype=int))
    else:
        ids = _listed(listing)
        numbers = [positions(ids, names) for names, _ in parts]
    found = [number[codes] for number, (_, codes) in zip(numbers, parts, strict=True)]
    for table, each, cells in zip(tables, columns, found, strict=True):
        if listing is not None and (cells < 0).any():
            row, at = divmod(first(cells < 0), len(each))
            raise table.error(row, each[at], f"is not in {quoted(listing.name)}; add it or delete the row")
    return ids, np.concatenate(found)


def _listed(file: File) -> np.ndarray:
    """The names of a `.dict` file, which has a number and a name on each line, in order of number."""
    table = read_text_table(file, header=False)
    if len(table.columns) != 2:
        raise table.error(0, 0, f"starts a line of {len(table.columns)} cell(s); give a number and a name")
    numbers = read_unique_ids(table, 0, strings=False)
    if numbers.dtype == STRING or numbers.min() != 0 or numbers.max() != len(numbers) - 1:
        raise file.error(f"must start its {len(numbers):,} lines with the numbers 0 to {len(numbers) - 1:,}")
    return read_unique_ids(table, 1, strings=True)[np.argsort(numbers)]
