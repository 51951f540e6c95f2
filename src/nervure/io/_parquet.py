"""Parquet files as tables."""

from typing import Any

import numpy as np

from nervure.errors import MissingExtraError
from nervure.io._files import File, quoted
from nervure.io._table import Table, first

SUFFIXES = (".parquet", ".pq")


def read_parquet(file: File) -> Table:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise MissingExtraError(f"{file}: Parquet needs pyarrow; pip install 'nervure[io]'") from None

    with file.reading("is not a whole Parquet file"):
        parquet = pq.ParquetFile(pa.BufferReader(file.read_bytes()))
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        count = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
        file.check_fits(f"a table of {count:,} values", 8 * count)
        table = parquet.read(use_threads=False)
        table.validate(full=True)
        if not table.num_columns:
            raise file.error("holds no data")
        columns = [_column(file, *pair) for pair in zip(table.column_names, table.columns, strict=True)]
    return Table(file, [name.strip() for name in table.column_names], columns)


def _column(file: File, name: str, column: Any) -> np.ndarray:
    from pyarrow import compute, types

    kind = column.type
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        values = compute.list_flatten(column).to_numpy()
        if values.dtype.kind in "biuf":
            lengths = compute.list_value_length(column).fill_null(0).to_numpy()
            width = lengths[0] if len(lengths) else 0
            if (lengths != width).any():
                row = first(lengths != width)
                raise file.error(
                    f"row {row + 1}, column {quoted(name)}: "
                    f"has {lengths[row]} values where the first row has {width}"
                )
            return values.reshape(len(lengths), width)
    elif types.is_floating(kind) or (
        not column.null_count and (types.is_integer(kind) or types.is_boolean(kind))
    ):
        return column.to_numpy()
    cells = (cell.decode() if isinstance(cell, bytes) else cell for cell in column.to_pylist())
    return np.array(["" if cell is None else str(cell) for cell in cells], object)
